"""The files of a new project, by path."""

import json
import os
import re
from importlib import metadata, resources
from pathlib import Path
from string import Template

from perfsuite.base.locations import MATRIX_NAME
from perfsuite.base.log import log
from perfsuite.environments.git import ask_git
from perfsuite.scaffold.models import example_matrix, onnx_matrix


def project_files(root: Path) -> dict[Path, str]:
    top = Path(ask_git(root, "rev-parse", "--show-toplevel") or root)
    files = {root / MATRIX_NAME: ""}
    if not os.path.lexists(root / MATRIX_NAME):
        matrix = onnx_matrix(root)
        files[root / MATRIX_NAME] = matrix or example_matrix()
        if matrix is None:
            files[root / "perfsuite_example.py"] = _template("example.py.txt")
    workflow = top / ".github/workflows/perfsuite.yml"
    source = _public_source()
    if source is None and not workflow.exists():
        log.warning(
            "for the workflow, set the repository variable PERFSUITE_SOURCE to where pip can get "
            "perfsuite, as in git+https://HOST/OWNER/perfsuite@COMMIT"
        )
    return files | {
        root / "tests/perf/test_perfsuite.py": _template("test_perf.py.txt"),
        root / "asv.conf.json": _template(
            "asv.conf.json", project=root.name, repo=os.path.relpath(top, root.resolve())
        ),
        root / "benchmarks/__init__.py": "",
        root / "benchmarks/perfsuite_matrix.py": _template("perfsuite_matrix.py.txt"),
        workflow: _template(
            "workflow.yml",
            folder=os.path.relpath(root.resolve(), top),
            source=source or "${{ vars.PERFSUITE_SOURCE }}",
        ),
    }


def _template(name: str, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return Template(text).substitute({key: json.dumps(value) for key, value in values.items()})


def _public_source() -> str | None:
    """Where this copy was installed from, if a CI runner can reach it too."""
    origin = json.loads(metadata.distribution("perfsuite").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not re.fullmatch(r"https://[^@]+", origin["url"]):
        return None
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
