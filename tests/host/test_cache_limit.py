import os
import py_compile
import time

import pytest
from support.project import naps

from perfsuite.base.cache import Cache
from perfsuite.host.cache_limit import Claim, entries, prune


def fill(folder, key, *, days_ago, size=1000):
    content = Cache(folder, print).fetch(
        "exports", key, lambda f: (f / "m").write_bytes(b"x" * size)
    )
    os.utime(content.parent, (time.time() - days_ago * 86400,) * 2)
    return content


def test_what_was_used_longest_ago_goes_first_and_a_use_counts(tmp_path):
    made = {
        key: fill(tmp_path, key, days_ago=days) for key, days in zip("abc", (3, 2, 1), strict=True)
    }
    Cache(tmp_path, print).fetch("exports", "a", pytest.fail)
    prune(tmp_path, 2500)
    assert {key for key, path in made.items() if path.exists()} == {"a", "c"}


def test_what_a_live_run_has_used_stays_and_a_killed_runs_does_not(tmp_path):
    old, used = fill(tmp_path, "old", days_ago=2), fill(tmp_path, "used", days_ago=1)
    claim = Claim(tmp_path)
    Cache(tmp_path, print).fetch("exports", "used", pytest.fail)
    library = Cache(tmp_path, print).workspace("compiler")
    (library / "kernel").write_text("code")
    prune(tmp_path, 0)
    assert (old.exists(), used.exists(), library.exists()) == (False, True, True)
    claim._file.close()  # as its death would
    prune(tmp_path, 0)
    assert entries(tmp_path) == []


def test_only_our_own_files_are_removed_from_a_shared_folder(tmp_path):
    theirs = [tmp_path / "exports/mine/model", tmp_path / "photos/a.lock", tmp_path / "photos/a/b"]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("keep")
    ours = fill(tmp_path, "a", days_ago=1)
    (ours / "link").symlink_to(tmp_path / "photos")
    prune(tmp_path, 0)
    assert not ours.exists()
    assert all(path.read_text() == "keep" for path in theirs)


def test_a_run_prunes_to_the_limit_and_the_command_shows_and_clears(project):
    cache = project.root.parent / "cache"
    old, new = (fill(cache, key, days_ago=9 - key, size=10**6) for key in (1, 2))
    naps(project, a="return int")
    assert project.perfsuite("run", env={"PERFSUITE_CACHE_LIMIT": "lots"}).code == 2
    assert project.perfsuite("run", env={"PERFSUITE_CACHE_LIMIT": "1.5MB"}).code == 0
    assert (old.exists(), new.exists()) == (False, True)
    shown = project.finish(project.start("perfsuite", "cache")).output
    assert shown.split()[:4] == ["exports", "1", "977", "KiB"]
    assert (
        "Removed 977 KiB" in project.finish(project.start("perfsuite", "cache", "--clear")).output
    )
    assert not new.exists()


def test_cut_bytecode_is_built_again_or_dropped(tmp_path):
    def build(folder):
        (folder / "lib.py").write_text("x = 1")
        py_compile.compile(folder / "lib.py")

    notes = []
    cache = Cache(tmp_path, lambda _, text: notes.append(text))
    (compiled,) = cache.fetch("overlays", 1, build).rglob("*.pyc")
    whole = compiled.read_bytes()
    compiled.write_bytes(whole[:30])
    cache.fetch("overlays", 1, build)
    assert len(compiled.read_bytes()) == len(whole)
    assert notes == [f"cache file {compiled} is damaged, so it was built again"]
    (later := compiled.with_name("lib.cpython-399.pyc")).write_bytes(whole[:30])
    cache.fetch("overlays", 1, pytest.fail)
    assert not later.exists()
