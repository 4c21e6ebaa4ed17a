"""A side's writes never reach the user's files, however large those are."""

import os
import subprocess
import sys
from contextlib import closing

import pytest
from support.models import save_matmul
from support.project import naps, verdicts

from perfsuite.environments import ignored
from perfsuite.environments.checkouts import Checkouts
from perfsuite.environments.side import Overrides
from perfsuite.host.host import Host
from perfsuite.host.programs import run_build
from perfsuite.matrix.tables import Defaults

LARGE = 2**25 + 1


@pytest.fixture
def sides(project):
    project.write(".gitignore", "data/\n")
    project.write("perfsuite.toml", "")
    project.commit()
    with closing(Host()) as host:
        checkouts = Checkouts(project.root / "perfsuite.toml", host)

        def side(tree):
            return checkouts.complete(checkouts.lay_out(tree, Defaults(), Overrides()), tree)

        yield lambda: [side(checkouts.tree(ref)) for ref in ("HEAD", ".")]


def start_of(path):
    with path.open() as stream:
        return stream.read(4)


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize(
    "write",
    [
        "printf ours >data/w",
        "printf ours | dd of=data/w conv=notrunc",
        "printf ours >data/new && mv data/new $(realpath data/w | tr ' ' '?')",
    ],
)
def test_a_side_reads_what_it_wrote_and_nobody_else_does(project, sides, size, write):
    os.truncate(project.write("data/w", "mine"), size)
    base, head = sides()
    is_linked = (base.root / "data/w").samefile(project.root / "data/w")
    assert is_linked == (size == LARGE and sys.platform == "linux")
    run_build(write, cwd=base.root, env=os.environ, doing="it", timeout=60)
    found = [start_of(root / "data/w") for root in (base.root, head.root, project.root)]
    assert (found, os.listdir(project.root / "data")) == (["ours", "mine", "mine"], ["w"])  # noqa: PTH208


def test_the_user_can_still_write_and_the_sides_keep_what_they_had(project, sides):
    os.truncate(project.write("data/w", "mine"), LARGE)
    base, _ = sides()
    subprocess.run("printf news >data/w", shell=True, cwd=project.root, timeout=30, check=True)
    assert [start_of(root / "data/w") for root in (project.root, base.root)] == ["news", "mine"]


def test_a_file_that_cannot_be_guarded_is_copied(project, sides):
    os.truncate(path := project.write("data/w", "mine"), LARGE)
    with path.open("a"):  # no lease is given on a file that is open for writing
        assert not any((side.root / "data/w").samefile(path) for side in sides())


def test_a_folder_of_too_many_files_is_left_out_whole(project, sides, monkeypatch):
    monkeypatch.setattr(ignored, "MOST_FILES", 55)
    for name in ("model", *(f"images/{n}" for n in range(60))):
        project.write(f"data/{name}", "")
    base, _ = sides()
    assert (list(base.loan.data), base.loan.too_large) == (["data/model"], ["data/images"])


def test_the_working_tree_is_not_written_and_its_environment_is_no_change(project):
    export = "import pathlib; f = pathlib.Path('made'); f.write_text('{}'); "
    body = export + "return lambda: nap(float(f.read_text()))()"
    naps(project, a=body.format(0.01))
    project.write(".gitignore", "made\n")
    project.commit()
    naps(project, a=body.format(0.04))
    project.write("made", "mine")
    for name in ("env/pyvenv.cfg", "env/lib/module.py"):
        project.write(name, "")
    outcome = project.perfsuite("compare", "main")
    assert (verdicts(outcome), (project.root / "made").read_text()) == ({"a": "regressed"}, "mine")
    assert [each["path"] for each in outcome.document["files"]] == ["bench.py"]


@pytest.mark.parametrize("folder", ["data", "untracked"])
def test_large_external_data_loads_in_a_side_and_still_in_the_users_tree(project, sides, folder):
    import onnx

    save_matmul(project.root / folder / "net.onnx", save_as_external_data=True, location="w")
    os.truncate(project.root / folder / "w", LARGE)
    for root in (sides()[1].root, project.root):
        assert onnx.load(root / folder / "net.onnx").graph.initializer[0].raw_data
        assert (root / folder / "w").stat().st_nlink == 1
