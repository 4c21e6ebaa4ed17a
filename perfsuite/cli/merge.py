"""`perfsuite merge`."""

from argparse import Namespace
from functools import partial
from typing import Any

from perfsuite.api.outcome import exit_code
from perfsuite.cli.common import conclude
from perfsuite.cli.report import present
from perfsuite.cli.streams import say
from perfsuite.errors import UsageError
from perfsuite.measuring import shards
from perfsuite.report.content import Content
from perfsuite.results.comparison import Comparison
from perfsuite.results.read import read_any
from perfsuite.results.records import Run
from perfsuite.verdict.exit_codes import ExitCode


def merge(arguments: Namespace) -> ExitCode:
    parts: dict[Any, Any] = {path: read_any(path) for path in arguments.files}
    if not all(isinstance(part, Run | Comparison) for part in parts.values()):
        raise UsageError("only runs and comparisons can be merged")
    merged, problems = shards.merge(parts)
    for problem in problems:
        say(f"perfsuite: {problem}")
    return conclude(
        lambda: merged,
        lambda whole: present(Content.of([whole], lambda _: True), arguments, as_json=whole),
        partial(exit_code, strict=arguments.strict),
    )
