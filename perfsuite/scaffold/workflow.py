"""The pull request workflow of one matrix's folder."""

import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from perfsuite.scaffold import own_copy
from perfsuite.scaffold.matrix_text import slug
from perfsuite.scaffold.project import describe_project

_FOLDER = re.compile(r"(?m)^ {8}working-directory: (.+)$")  # of a job's defaults


def workflow_files(root: Path, top: Path) -> dict[Path, Callable[[], str | bytes]]:
    import jinja2

    path = _place(root, top)
    if os.path.lexists(path):
        return {path: str}
    source, wheel = own_copy.public_source(), top / ".github" / own_copy.WHEEL_NAME
    project = describe_project(root, top)
    # GitHub's own expressions have Jinja's braces.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        variable_start_string="[[",
        variable_end_string="]]",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: json.dumps(value, ensure_ascii=False),
    )
    text = environment.get_template("workflow.yml").render(
        name=path.stem,
        folder=root.relative_to(top).as_posix(),
        project=project,
        project_folder=project.folder.relative_to(top).as_posix(),
        source=f"perfsuite @ {source}" if source else wheel.relative_to(top).as_posix(),
    )
    return {path: lambda: text} | ({} if source else {wheel: own_copy.wheel})


def _place(root: Path, top: Path) -> Path:
    """The workflow that gates this folder already, or else a free name."""
    workflows, folder = top / ".github/workflows", root.relative_to(top).as_posix()
    for path in sorted(filter(Path.is_file, workflows.glob("perfsuite*.yml"))):
        named = _FOLDER.search(path.read_text(encoding="utf-8", errors="replace"))
        if (named[1].strip() if named else ".") in (folder, *_spellings(folder)):
            return path
    stem = "perfsuite" if root == top else f"perfsuite-{slug(folder)}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := workflows / f"{name}.yml"))


def _spellings(folder: str) -> list[str]:
    return [json.dumps(folder, ensure_ascii=escaped) for escaped in (True, False)]
