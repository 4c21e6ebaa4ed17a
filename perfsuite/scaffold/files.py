"""The files of a new project, by path. None of them changes what its own checks do."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from pathlib import Path
from string import Template

from perfsuite.base.locations import MATRIX_NAME
from perfsuite.base.log import log
from perfsuite.base.onnx_files import with_external_data
from perfsuite.environments.git import ask_git
from perfsuite.scaffold.absent_in_ci import propose_build, warn_of_absent
from perfsuite.scaffold.matrix_text import first_matrix, slug
from perfsuite.scaffold.models import choose_models
from perfsuite.scaffold.own_work import OwnWork, find_own_work
from perfsuite.scaffold.workflow import workflow_files

Files = dict[Path, Callable[[], str | bytes]]  # each is made only if it is not there

# Hidden, so that pytest, asv and setuptools pass it by.
ASV_APART = ".perfsuite-asv"

_TESTS = "tests/perf"
_BENCHMARKS = "benchmarks/perfsuite_matrix.py"


def project_files(root: Path, models: Sequence[str] = ()) -> Files:
    root = root.resolve()
    top = Path(ask_git(root, "rev-parse", "--show-toplevel") or root).resolve()
    workflow = workflow_files(root, top)
    files = _matrix_files(root, top, models) | _pytest_file(root, top) | _asv_files(root, top)
    warn_of_absent(workflow, top)
    return files | workflow


def _matrix_files(root: Path, top: Path, named: Sequence[str]) -> Files:
    matrix = root / MATRIX_NAME
    if os.path.lexists(matrix):
        if named:
            log.warning(f"the models were not added, as {MATRIX_NAME} is there already")
        return {matrix: str}
    files, transformers = choose_models(root, named)
    work = OwnWork([], []) if named else find_own_work(root)
    text = partial(first_matrix, files, transformers, work)
    if files or transformers or work.tests:
        needed = [path for model in files for path in with_external_data(root / model.path)]
        others = [*transformers, *(library for model in files for library in model.libraries)]
        warn_of_absent([*needed, *filter(Path.exists, map(root.joinpath, others))], top)
        build = propose_build([*needed, *map(root.joinpath, transformers)], root, top)
        return {matrix: partial(text, build=build)}
    # setuptools refuses to guess between two modules at the top.
    is_built = any((root / name).exists() for name in ("pyproject.toml", "setup.py"))
    folder = _TESTS if is_built else "."
    example = root / folder / "perfsuite_example.py"
    return {matrix: partial(text, example_in=folder), example: partial(_template, "example.py.txt")}


def _pytest_file(root: Path, top: Path) -> Files:
    """pytest refuses two test files of one name, outside packages."""
    path = root / _TESTS / "test_perfsuite.py"
    if root != top and not path.exists():
        path = path.with_stem(f"test_perfsuite_{slug(str(root.relative_to(top)))}")
    return {path: partial(_template, "test_perf.py.txt")}


def _asv_files(root: Path, top: Path) -> Files:
    """asv takes one configuration in a folder, and imports all that is in `benchmarks`."""
    names = ("asv.conf.json", "asv.conf.jsonc", "benchmarks")
    is_taken = any(os.path.lexists(root / name) for name in names)
    folder = root / ASV_APART if is_taken and not (root / _BENCHMARKS).exists() else root
    values = {"project": root.name, "repo": os.path.relpath(top, folder)}
    files: Files = {
        folder / "asv.conf.json": partial(_template, "asv.conf.json", **values),
        folder / "benchmarks/__init__.py": str,
        folder / _BENCHMARKS: partial(_template, "perfsuite_matrix.py.txt"),
    }
    if (folder / "asv.conf.jsonc").exists():
        del files[folder / "asv.conf.json"]
    return files


def _template(name: str, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return Template(text).substitute({key: json.dumps(value) for key, value in values.items()})
