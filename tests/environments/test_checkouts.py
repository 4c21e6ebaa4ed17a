"""A commit's checkout has what a clone of it would need to run."""

import os
import shutil
import subprocess

import pytest
from support.models import save_matmul
from support.project import Project

from perfsuite.environments.build import Build
from perfsuite.environments.checkouts import Checkouts
from perfsuite.environments.harness import Harness
from perfsuite.environments.side import Overrides
from perfsuite.host.host import Host
from perfsuite.matrix.tables import Defaults

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def check_out(project, tmp_path):
    project.write("perfsuite.toml", "")
    opened = []

    def side(ref="HEAD", *, matrix=None, build=None, harness=None):
        opened.append(Checkouts(matrix or project.root / "perfsuite.toml", Host(tmp_path / "c")))
        tree = opened[-1].tree(ref)
        laid_out = opened[-1].lay_out(tree, Defaults(), Overrides(), harness)
        found = opened[-1].complete(laid_out, tree, build and Build(build, 60))
        assert found.failure is None
        return found

    yield side
    for each in opened:
        each.host.close()


def test_ignored_weights_can_be_loaded_from_both_trees(project, check_out):
    import onnx
    import onnxruntime

    project.write(".gitignore", "*.data\nbig/\n")
    for name in ("net.onnx", "big/net.onnx"):
        save_matmul(project.root / name, save_as_external_data=True, location="w.data")
    project.commit()
    for root in (check_out().root, project.root):
        for name in ("net.onnx", "big/net.onnx"):
            assert onnxruntime.InferenceSession(root / name).get_inputs()
            assert onnx.load(root / name).graph.initializer[0].raw_data


def test_ignored_code_is_lent_unless_its_source_has_changed(project, check_out):
    project.write(".gitignore", "_version.py\n*_pb2.py\n*.so\nmodels/\nenv/\n.cache/\n")
    lent = ["app/_version.py", "app/api_pb2.py", "app/fast.so", "models/w.bin", "models/net.py"]
    for name in (*lent, "app/__init__.py", "api.proto", "fast.c", "env/pyvenv.cfg", ".cache/a"):
        project.write(name, "")
    project.commit()
    side = check_out()
    assert all((side.root / name).is_file() for name in lent)
    assert not (side.root / "models/net.py").resolve().is_relative_to(project.root)
    assert not (side.root / "env").exists()
    assert not (side.root / ".cache").exists()
    project.write("fast.c", "changed")
    assert check_out().loan.withheld == {"app/fast.so": "fast.c"}
    project.write("api.proto", "changed")
    side = check_out()
    assert side.loan.withheld["app/api_pb2.py"] == "api.proto"
    assert (side.root / "app/_version.py").exists()


def test_a_build_can_ask_git_and_cannot_change_the_users_repository(project, check_out):
    old = project.commit()
    project.git("tag", "v1")
    project.commit()
    build = "git describe --tags --dirty >../v; git rev-parse HEAD >>../v; git tag made"
    assert (check_out("v1", build=build).root / "../v").read_text().split() == ["v1", old]
    assert (check_out(".", build=build).root / "../v").read_text().startswith("v1-1-")
    assert project.git("tag") == "v1"


def test_a_shallow_submodule_that_was_bumped(project, check_out, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    library = Project(tmp_path / "library")
    library.write("speed", "old")
    library.commit()
    project.commit()
    project.git(*LOCAL, "submodule", "add", "-q", library.root.as_uri(), "lib")
    project.commit()
    library.write("speed", "new")
    library.commit()
    project.git(*LOCAL, "submodule", "update", "-q", "--remote")
    project.commit()
    shallow = tmp_path / "shallow"
    project.git("clone", "-q", "--recurse-submodules", "--shallow-submodules", ".", shallow)
    for root in (project.root, shallow):
        side = check_out("HEAD~1", matrix=root / "perfsuite.toml")
        assert (side.root / "lib/speed").read_text() == "old"


def test_links_lead_where_they_do_from_the_users_tree(project, check_out, tmp_path):
    (tmp_path / "weights").write_text("outside")
    project.write("code", "old")
    (project.root / "out").symlink_to("../weights")
    (project.root / "in").symlink_to(project.root / "code")
    project.commit()
    project.write("code", "new")
    root = check_out().root
    found = [(root / name).read_text() for name in ("out", "../weights", "in")]
    assert found == ["outside", "outside", "old"]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_lfs_files_are_real_although_smudging_is_off(project, check_out, monkeypatch):
    project.commit()
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    for text in ("old", "new"):
        project.write("w.bin", text)
        project.commit()
    assert project.git("show", "HEAD:w.bin").startswith("version ")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    assert (check_out("HEAD~1").root / "w.bin").read_text() == "old"


def test_under_a_hook_in_a_linked_worktree(project, check_out, tmp_path, monkeypatch):
    project.write("perf/perfsuite.toml", "# old")
    project.commit()
    linked = tmp_path / "linked"
    project.git("worktree", "add", "-q", linked)
    hook = project.write(".git/hooks/pre-commit", f"#!/bin/sh\nenv >'{tmp_path}/env'\nfalse")
    hook.chmod(0o755)
    (linked / "perf/perfsuite.toml").write_text("# new")
    with pytest.raises(subprocess.CalledProcessError):
        project.git("-C", linked, "commit", "-am", "change")
    for line in (tmp_path / "env").read_text().splitlines():
        if line.startswith("GIT_"):
            monkeypatch.setenv(*line.split("=", 1))
    assert "GIT_DIR" in os.environ
    side = check_out(matrix=linked / "perf/perfsuite.toml", build="git rev-parse --show-prefix >p")
    assert [(side.root / name).read_text() for name in ("perfsuite.toml", "p")] == [
        "# old",
        "perf/\n",
    ]


def test_the_harness_is_the_other_trees(project, check_out):
    for name in ("bench/a", "bench/gone", "moved/b", "app", "x.npy"):
        project.write(name, "old")
    project.commit()
    for name in ("bench/gone", "moved/b"):
        (project.root / name).unlink()
    for name in ("bench/a", "bench/deep/new", "app", "x.npy"):
        project.write(name, "new")
    root = check_out(harness=Harness(project.root, ["bench/**", "moved"], ["x.npy"])).root
    files = (p for p in root.rglob("*") if p.is_file() and ".git" not in p.parts)
    assert {str(path.relative_to(root)): path.read_text() for path in files} == {
        **dict.fromkeys(["bench/a", "bench/deep/new", "x.npy"], "new"),
        **dict.fromkeys(["moved/b", "app"], "old"),
        "perfsuite.toml": "",
    }
