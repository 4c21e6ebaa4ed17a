"""What each side can import and run, with real pip and real workers."""

import compileall
import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading
import venv
from contextlib import closing
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perfsuite.comparing.setup.pins import Pins
from perfsuite.environments.interpreter import packages_in
from perfsuite.environments.side import Overrides, SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import loaded
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations

LOOK = """
import importlib, json
def look(names):
    found = {}
    for name in names:
        try:
            module = importlib.import_module(name)
            found[name] = getattr(module, "SAYS", module.__version__)
        except ImportError:
            pass
    return found
"""
BENCH = """
import json, os, pathlib, subprocess, sys
from look import look
def make():
    names = {names!r}
    {first}
    script = f"import json, look; print(json.dumps(look.look({{names!r}})))"
    pythons = [sys.executable, "python", {users!r}]
    children = [json.loads(subprocess.check_output([p, "-c", script])) for p in pythons]
    pathlib.Path("seen.json").write_text(json.dumps([look(names), *children]))
    return int
"""


@pytest.fixture
def seen(project, tmp_path):
    """The versions that each side imports, alike in the worker and in its children."""

    def of_both(base, head, names, *, first="", python=None, head_with=()):
        tops = [tmp_path / "base", tmp_path / "head"]
        users = str(python or sys.executable)
        project.factories(BENCH.format(names=names, first=first, users=users), "make")
        project.write("look.py", LOOK)
        for top, files in zip(tops, (base, head), strict=True):
            shutil.rmtree(top, ignore_errors=True)
            shutil.copytree(project.root, top)
            for name, text in files.items():
                (top / name).parent.mkdir(exist_ok=True)
                (top / name).write_text(text)
        (case,) = load_matrix(project.root / "perfsuite.toml").cases
        changes = [Overrides(python and users), Overrides(python and users, head_with)]
        sides = [SideSetup(t, (), o, t, project.root) for t, o in zip(tops, changes, strict=True)]
        found = []
        with closing(Host()) as host:
            pins = Pins(sides, [None, None], host)
            for index, top in enumerate(tops):
                subject = CaseOnSide(case, pins.side_for(index, case), host)
                with loaded(Loader(Observations(subject))):
                    pass
                own, *children = json.loads((top / "seen.json").read_text())
                assert children == [own] * 3
                found.append(own)
        return found

    return of_both


def listed(*lines):
    return {"requirements.txt": "\n".join(lines)}


@pytest.mark.slow
def test_a_side_lacks_what_only_the_other_brings_unless_something_needs_it(packages, seen):
    packages.publish("fast", "1", requires=["core", "shared"], installed=True)
    packages.publish("kept", "1", requires=["shared"], installed=True)
    for name in ("core", "shared", "undeclared"):
        packages.publish(name, "1", installed=True)
    before = sorted(packages.site.rglob("*"))
    names = ["fast", "core", "shared", "undeclared"]
    base, head = seen(listed(), listed("fast", "undeclared"), names, first="import undeclared")
    assert (sorted(base), sorted(head)) == (["shared", "undeclared"], sorted(names))
    assert [
        path for path in sorted(packages.site.rglob("*")) if "pycache" not in str(path)
    ] == before


@pytest.mark.slow
def test_an_extra_of_a_package_and_a_namespace_that_two_share(packages, seen):
    packages.publish("lib", "1", requires=["loop; extra == 'fast'"], installed=True)
    packages.publish("loop", "1", module="space/loop", installed=True)
    packages.publish("other", "1", module="space/other", installed=True)
    base, head = seen(listed("lib"), listed("lib[fast]"), ["space.loop", "space.other"])
    assert (list(base), list(head)) == (["space.other"], ["space.loop", "space.other"])


@pytest.mark.slow
def test_a_package_keeps_its_version_unless_a_changed_one_rules_it_out(packages, seen):
    for version in "321":
        packages.publish("free", version, installed=version == "1")
        packages.publish("bound", version, installed=version == "1")
        packages.publish(
            "lib", version, requires=["free", f"bound=={version}"], installed=version == "1"
        )
        packages.publish("user", version, requires=[f"lib=={version}"], installed=version == "1")
    names = ["lib", "free", "bound", "user"]
    _, head = seen(listed("user", "lib==1"), listed("user", "lib==2"), names)
    assert head == {"lib": "2", "free": "1", "bound": "2", "user": "2"}


@pytest.mark.slow
def test_a_packages_program_on_path_is_the_sides_own(packages, seen, tmp_path):
    main = "def main(): print(f'__version__ = {__version__!r}', file=open('said.py', 'w'))"
    wheels = [packages.publish("tool", version, main, script="tool") for version in "12"]
    venv.create(tmp_path / "an env", symlinks=True)
    python = tmp_path / "an env/bin/python"
    pip(python, "install", wheels[1], packages.publish("dropped", "1", main, script="dropped"))
    has = "shutil.which('dropped') and print('__version__ = 1', file=open('has.py', 'w'))"
    first = f"import shutil; subprocess.run(['tool']); {has}"
    found = seen(
        listed("tool==1"), listed("tool==2", "dropped"), ["said", "has"], first=first, python=python
    )
    assert found == [{"said": "1"}, {"said": "2", "has": 1}]


@pytest.mark.slow
def test_a_cpu_build_stays_one_and_nothing_else_is_fetched(packages, seen):
    packages.publish("lib", "2+cpu", installed=True)
    packages.publish("plugin", "1", requires=["lib<2"])
    packages.wheels.joinpath("lib-1-py3-none-any.whl").write_text("fetching this one would fail")
    for base in ("lib==1", "lib<2", "plugin"):
        with pytest.raises(
            Exception, match=r"lib 2\+cpu is installed, and no index has a \+cpu build"
        ):
            seen(listed(base), listed("lib==2"), ["lib"])
    with pytest.raises(Exception, match=r"no index has a \+cpu build"):
        seen({}, {}, ["lib"], head_with=["lib==1"])
    for kind in ("cpu", "cu130"):
        packages.publish("lib", f"1+{kind}")
    assert seen(listed("lib==1"), listed("lib==2"), ["lib"]) == [{"lib": "1+cpu"}, {"lib": "2+cpu"}]
    assert seen(listed("plugin"), listed("lib==2"), ["lib"])[0] == {"lib": "1+cpu"}
    packages.publish("lib", "3.dev1+cpu")
    assert seen(listed("lib==2"), listed("lib==3.dev1"), ["lib"])[1] == {"lib": "3.dev1+cpu"}
    assert seen(listed("lib==1+cu130"), listed("lib==2"), ["lib"])[0] == {"lib": "1+cu130"}


@pytest.mark.slow
def test_a_build_that_brings_cuda_is_refused_before_its_libraries(packages, seen):
    packages.publish("lib", "1", installed=True)
    packages.publish("lib", "2", requires=["nvidia-made-up-cu13"])
    with pytest.raises(Exception, match="lib 2 is a CUDA build, unlike the installed 1"):
        seen(listed("lib==1"), listed("lib==2"), ["lib"], python=bare_with(packages))


def bare_with(packages):
    """An interpreter that has only the installed made-up packages."""
    folder = packages.site.with_name("bare")
    venv.create(folder, symlinks=True)
    shutil.copytree(packages.site, next(folder.glob("lib/*/site-packages")), dirs_exist_ok=True)
    return folder / "bin/python"


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [("", ""), ("+cu126", "+cu130")])
def test_another_index_alone_gives_another_build(packages, seen, tmp_path, kinds):
    for name, kind in zip(("old", "new"), kinds, strict=True):
        code = f"SAYS = {name!r}"
        packages.publish("lib", f"1{kind}", code, to=tmp_path / name, installed=name == "new")
    sides = [listed(f"--find-links {tmp_path / name}", "lib==1") for name in ("old", "new")]
    assert seen(*sides, ["lib"]) == [{"lib": "old"}, {"lib": "new"}]


@pytest.mark.slow
def test_hashes_are_checked_and_a_locks_urls_are_used(packages, seen, tmp_path):
    wheel = packages.publish("lib", "1", to=tmp_path / "host")
    packages.publish("lib", "2", installed=True)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=wheel.parent)
    lock = '[[packages]]\nname="lib"\nversion="{}"\nwheels=[{{url="{}", hashes.sha256="{}"}}]'
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{host.server_port}/{wheel.name}"

        def with_hash(digest):
            return seen(*({"pylock.toml": lock.format(v, url, digest)} for v in "12"), ["lib"])

        try:
            assert with_hash(hashlib.sha256(wheel.read_bytes()).hexdigest())[0] == {"lib": "1"}
            with pytest.raises(Exception, match="DO NOT MATCH THE HASHES"):
                with_hash("0" * 64)
        finally:
            host.shutdown()


@pytest.mark.slow
def test_a_lines_build_options_reach_its_build(packages, seen, tmp_path):
    wheels = {
        word: packages.publish("lib", "1", f"SAYS = {word!r}", to=tmp_path / word) for word in "ab"
    }
    backend = f"""
import os, shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    wheel = { ({word: str(path) for word, path in wheels.items()})!r}[config_settings["say"]]
    return os.path.basename(shutil.copy(wheel, wheel_directory))
"""
    source = tmp_path / "lib-1"
    source.mkdir()
    (source / "backend.py").write_text(backend)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (source / "pyproject.toml").write_text(system)
    shutil.make_archive(str(packages.wheels / "lib-1"), "gztar", tmp_path, "lib-1")
    packages.publish("lib", "1", "SAYS = 'installed'", to=tmp_path, installed=True)
    sides = [listed(f"lib==1 --config-settings say={word}") for word in "ab"]
    assert seen(*sides, ["lib"]) == [{"lib": "a"}, {"lib": "b"}]


@pytest.mark.slow
def test_a_release_that_is_asked_for_wins_over_the_projects_own_code(packages, seen):
    packages.publish("mine", "1")
    own = {"src/mine.py": "__version__ = 'own'"}
    assert seen(own, own, ["mine"], head_with=["mine==1"]) == [{"mine": "own"}, {"mine": "1"}]


NEEDS = {
    "app": {"1": ["core"], "2": ["core>=2", "speedup; extra == 'fast'"]},
    "core": {"1": [], "2": []},
    "speedup": {"1": ["helper"], "2": []},
    "helper": {"1": []},
}
LINES = {
    "app": ["app==1", "app==2", "app[fast]==2", "app"],
    "core": ["core==2", "core", "core>=1"],
    "speedup": ["speedup==1", "speedup==2", "speedup<2", "speedup"],
    "helper": ["helper"],
}
LOCKS = ("pipenv", "pdm", "poetry")
SIDES = st.fixed_dictionaries({}, optional={n: st.sampled_from(each) for n, each in LINES.items()})


def written_as(kind, lines, locked):
    """`locked` are the versions that installing the lines gives."""
    project = {"pyproject.toml": f'[project]\nname = "me"\ndependencies = {json.dumps(lines)}'}
    entries = "".join(f'[[package]]\nname = "{n}"\nversion = "{v}"\n' for n, v in locked.items())
    pipenv = {"default": {name: {"version": f"=={version}"} for name, version in locked.items()}}
    return {
        "requirements": listed(*lines),
        "pyproject": project,
        "setup.py": {"setup.py": f"setup(install_requires={lines!r})"},
        "setup.cfg": {"setup.cfg": "\n  ".join(["[options]\ninstall_requires =", *lines])},
        "pipenv": {"Pipfile.lock": json.dumps(pipenv)},
        "pdm": project | {"pdm.lock": entries.replace("version", 'groups = ["default"]\nversion')},
        "poetry": project | {"poetry.lock": entries},
    }[kind]


def pip(python, *arguments):
    command = [sys.executable, "-m", "pip", "--python", python, "-q", *arguments]
    subprocess.run(list(map(str, command)), check=True)


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sides=st.tuples(SIDES, SIDES).filter(lambda pair: pair[0] != pair[1]),
    kind=st.sampled_from(["requirements", "pyproject", "setup.py", "setup.cfg", *LOCKS]),
    users=st.sampled_from([0, 1]),
)
def test_each_side_imports_what_a_fresh_install_of_it_gives(
    packages, seen, tmp_path, monkeypatch, sides, kind, users
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name, releases in NEEDS.items():
        for version, needs in releases.items():
            packages.publish(name, version, requires=needs)
    lists, fresh = [list(side.values()) for side in sides], []
    for lines in lists:
        folder = tmp_path / "-".join(["env", *sorted(lines)])
        if not folder.exists():
            venv.create(folder, symlinks=True)
            if lines:
                pip(folder / "bin/python", "install", *lines)
        site = next(folder.glob("lib/*/site-packages"))
        fresh.append((folder, {each.name: each.version for each in packages_in(site)}))
    files = [written_as(kind, lines, got) for lines, (_, got) in zip(lists, fresh, strict=True)]
    is_locked = kind in LOCKS
    names = sorted(
        {name for side in ([f[1] for f in fresh] if is_locked else sides) for name in side}
    )
    expected = [{name: got[name] for name in names if name in got} for _, got in fresh]
    assert seen(*files, names, python=fresh[users][0] / "bin/python") == expected


@pytest.mark.slow
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_new_release_has_bytecode_only_if_the_installed_one_has(
    packages, seen, tmp_path, is_compiled
):
    packages.publish("lib", "1")
    packages.publish("lib", "2", installed=True)
    if is_compiled:
        compileall.compile_dir(packages.site, quiet=1)
    seen(listed("lib==1"), listed("lib==2"), [])
    assert bool(list(tmp_path.glob("cache/layers/**/lib.*.pyc"))) == is_compiled
