"""`perfsuite merge`."""

from argparse import Namespace
from typing import Any

from perfsuite.cli.common import say, warn
from perfsuite.cli.report import present
from perfsuite.errors import UsageError
from perfsuite.measuring import shards
from perfsuite.report.content import Content
from perfsuite.results.comparison import Comparison
from perfsuite.results.history import History
from perfsuite.results.read import read_any
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import ExitCode, compare_exit_code, run_exit_code


def merge(arguments: Namespace) -> ExitCode:
    parts: dict[Any, Any] = {path: read_any(path, warn) for path in arguments.files}
    if any(isinstance(part, History) for part in parts.values()):
        raise UsageError("only runs and comparisons can be merged")
    merged, problems = shards.merge(parts)
    write_json(arguments.json, merged.model_dump())
    present(Content.of([merged], lambda _: True), arguments)
    for problem in problems:
        say(f"perfsuite: {problem}")
    if isinstance(merged, Comparison):
        code = compare_exit_code(merged, strict=arguments.strict)
    else:
        code = run_exit_code({case.status for case in merged.cases})
    return ExitCode.NOT_MEASURED if problems and code != ExitCode.FAILED else code
