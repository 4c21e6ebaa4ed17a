"""Reading a project's pins, and what each side wants where they differ."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.models import save_wheel

from perfsuite.environments.interpreter import Interpreter, packages_in
from perfsuite.environments.pins.files import read_both
from perfsuite.environments.pins.wanted import amendment_for
from perfsuite.environments.requirements import branch_commit, package_name
from perfsuite.environments.side import SideSetup
from perfsuite.errors import SetupError, UsageError

COMMIT = "0123456789" * 4
GIT = "https://example.invalid/lib.git"
UV = '[[package]]\nname = "lib"\nversion = "{}"\nsource.registry = "https://example.invalid"\n'
POETRY = "[tool.poetry.dependencies]\npython = '^3.10'\nlib = {}\n"
PROJECT = '[project]\nname = "me"\ndependencies = ["{}"]\n'


@pytest.fixture
def read(tmp_path):
    def both(base, head, lists=(None, None), folder="."):
        tops = [tmp_path / "base", tmp_path / "head"]
        for top, files in zip(tops, (base, head), strict=True):
            (top / folder).mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_both([SideSetup(top / folder, checkout=top) for top in tops], lists)

    return both


@pytest.fixture
def amend(tmp_path_factory):
    """Each side's amendment, for an interpreter that has `installed`, as "VERSION NEED NEED"."""

    def both(declared, **installed):
        site = tmp_path_factory.mktemp("site")
        for name, (version, *needs) in ((n, text.split()) for n, text in installed.items()):
            (site / f"{name}.dist-info").mkdir()
            lines = [
                f"Name: {name}",
                f"Version: {version}",
                *(f"Requires-Dist: {n}" for n in needs),
            ]
            (site / f"{name}.dist-info/METADATA").write_text("\n".join(lines))
        interpreter = Interpreter("", "3.11.2", [], "", *[Path()] * 3, [site], packages_in(site))
        return [
            amendment_for(declared[n], declared[1 - n], interpreter, is_newer=n) for n in (0, 1)
        ]

    return both


@pytest.fixture
def wants(amend):
    return lambda *given, **installed: [
        [str(each.pin) for each in side.wanted] for side in amend(*given, **installed)
    ]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("requirements.txt", "Lib == 2.0  # why\n\n-e .\n.\n", "lib==2.0"),
        ("requirements.txt", "lib==2.0 \\\n  --hash=a:1 \\\n  --hash=a:2\n", "lib==2.0"),
        ("requirements.txt", "lib==2.0\r\n".encode("utf-16"), "lib==2.0"),
        ("requirements-dev.txt", "lib[fast]>=2,<3", "lib[fast]<3,>=2"),
        ("requirements/a.txt", "lib==1; python_version<'3'\nlib==2; os_name!=''", "lib==2"),
        ("constraints.txt", f"-e git+{GIT}@v2#egg=lib", f"git+{GIT}@v2#egg=lib"),
        ("pyproject.toml", PROJECT.format("lib==2.0"), "lib==2.0"),
        ("pyproject.toml", "[project.optional-dependencies]\na = ['lib<2']", "lib<2"),
        ("pyproject.toml", "[dependency-groups]\na = ['lib<2', {include-group = 'b'}]", "lib<2"),
        (
            "pyproject.toml",
            PROJECT.format("lib") + f"[tool.uv.sources]\nlib = {{ git = '{GIT}', tag = 'v2' }}",
            f"lib @ git+{GIT}@v2",
        ),
        ("pyproject.toml", POETRY.format("'^0.2.3'"), "lib<0.3,>=0.2.3"),
        ("pyproject.toml", POETRY.format("'~1.2'"), "lib<1.3,>=1.2"),
        ("pyproject.toml", POETRY.format("{ version = '1.2', extras = ['x'] }"), "lib[x]==1.2"),
        (
            "pyproject.toml",
            POETRY.format("[{version = '1', python = '<3.9'}, {version = '^2', python = '^3.9'}]"),
            "lib<3,>=2",
        ),
        ("uv.lock", UV.format("2.0") + '[[package]]\nname="me"\nsource.editable="."', "lib==2.0"),
        (
            "uv.lock",
            UV.format(1)
            + "resolution-markers = [\"python_full_version < '3.11'\"]\n"
            + UV.format(2)
            + "resolution-markers = [\"python_full_version >= '3.11'\"]\n",
            "lib==2",
        ),
        (
            "uv.lock",
            f'[[package]]\nname = "lib"\nsource.git = "{GIT}?subdirectory=py&rev=main#{COMMIT}"',
            f"lib @ git+{GIT}@{COMMIT}#subdirectory=py",
        ),
        (
            "poetry.lock",
            '[[package]]\nname = "Lib"\nversion = "2.0"\nmarkers = \'extra == "gpu"\'',
            "lib==2.0",
        ),
        (
            "poetry.lock",
            f'[[package]]\nname = "lib"\n[package.source]\ntype = "git"\nurl = "{GIT}"\n'
            f'resolved_reference = "{COMMIT}"',
            f"lib @ git+{GIT}@{COMMIT}",
        ),
        (
            "pylock.dev.toml",
            '[[packages]]\nname = "lib"\nversion = "2.0"\nmarker = "\'dev\' in dependency_groups"',
            "lib==2.0",
        ),
        (
            "pyproject.toml",
            POETRY.format("[{version='1', python='3.10'}, {version='2', python='3.11'}]"),
            "lib==2",
        ),
        ("pyproject.toml", "[tool.pdm.dev-dependencies]\na = ['lib<2']", "lib<2"),
        (
            "pdm.lock",
            '[[package]]\nname = "lib"\nversion = "2.0"\ngroups = ["default"]',
            "lib==2.0",
        ),
        (
            "pdm.lock",
            f'[[package]]\nname = "lib"\ngit = "{GIT}"\nrevision = "{COMMIT}"',
            f"lib @ git+{GIT}@{COMMIT}",
        ),
        ("Pipfile", "[packages]\nlib = { version = '>=2', extras = ['x'] }", "lib[x]>=2"),
        ("Pipfile", "[packages]\nlib = '*'\nwin = { sys_platform = \"== 'win32'\" }", "lib"),
        ("Pipfile.lock", '{"_meta": {}, "default": {"lib": {"version": "==2.0"}}}', "lib==2.0"),
        (
            "setup.cfg",
            "[options]\ninstall_requires =\n  lib>=2  # why\n  old; python_version<'3'",
            "lib>=2",
        ),
        ("setup.cfg", "[options.extras_require]\nfast = lib<2", "lib<2"),
        (
            "setup.py",
            "BASE = ['lib==2.0']\nsetuptools.setup(install_requires=BASE + [])",
            "lib==2.0",
        ),
        ("setup.py", "setup(extras_require={':os_name==\"posix\"': ['lib==2.0']})", "lib==2.0"),
    ],
)
def test_each_kind_of_file(read, wants, name, text, expected):
    assert wants(read({}, {name: text}), lib="1.5") == [[], [expected]]


EXTRAS = '[project]\nname = "me"\ndependencies = ["core"]\noptional-dependencies.more = {}'


@pytest.mark.parametrize(
    ("old", "new", "installed", "expected"),
    [
        (["a==1"], ["a==2"], {}, [[], []]),
        (["a==1"], ["a==2"], {"a": "2"}, [["a==1"], ["a==2"]]),
        (["a", "b"], ["a"], {"a": "1"}, [["b"], []]),
        (["a"], ["a", "b"], {"a": "1"}, [[], ["b"]]),
        (["a"], ["a", "b"], {"a": "1", "other": "1 a"}, [[], []]),
        ([], ["a", "core>=2"], {}, [[], []]),
        ([], ["core>=2"], {}, [[], []]),
        (["core==1"], ["core==2"], {}, [["core==1"], ["core==2"]]),
        (["a"], ["core[video]"], {"core": "1 b;extra=='video'"}, [[], []]),
        (["a==1+cu130"], ["a==2+cu130"], {"a": "2+cpu"}, [[], []]),
    ],
)
def test_an_extra_counts_only_where_the_environment_has_it(
    read, wants, old, new, installed, expected
):
    sides = [{"pyproject.toml": EXTRAS.format(json.dumps(each))} for each in (old, new)]
    assert wants(read(*sides), **{"core": "1"} | installed) == expected


def test_a_further_file_that_is_installed_in_part_counts_line_by_line(read, wants):
    sides = [{"requirements-gpu.txt": f"a=={v}\nb=={v}\nc=={v}"} for v in (1, 2)]
    assert wants(read(*sides), a="2", b="7") == [["a==1"], ["a==2"]]


def test_a_lock_installs_only_what_the_project_always_needs(read, wants):
    root = '[[package]]\nname = "me"\nsource.editable = "."\ndependencies = [{ name = "lib" }]\n'
    sides = [{"uv.lock": root + UV.format(v) + UV.format(v).replace("lib", "docs")} for v in (1, 2)]
    assert wants(read(*sides)) == [["lib==1"], ["lib==2"]]


def test_a_cpu_build_gets_none_of_the_cuda_libraries_that_a_file_lists(read, wants):
    sides = [{"requirements.txt": f"lib=={v}\nnvidia-cublas-cu12=={v}"} for v in (1, 2)]
    assert wants(read(*sides), lib="2+cpu") == [["lib==1"], ["lib==2"]]


def test_an_editable_folders_own_dependencies_count(read, wants):
    files = {"requirements.txt": "-e ./inner"}
    sides = [files | {"inner/pyproject.toml": PROJECT.format(f"lib=={v}")} for v in (1, 2)]
    assert wants(read(*sides)) == [["lib==1"], ["lib==2"]]


@pytest.mark.parametrize(
    ("base", "absent"),
    [
        ({"requirements.txt": ""}, ["lib"]),
        ({"setup.py": "setup(install_requires=[])"}, ["lib"]),
        ({}, []),
        ({"pyproject.toml": "[tool.ruff]"}, []),
        ({"setup.py": "setup(install_requires=read())"}, []),
        ({"setup.py": "A = []\nA.append('lib')\nsetup(install_requires=A)"}, []),
    ],
)
def test_only_a_side_that_lists_its_packages_can_lack_one(read, amend, base, absent):
    amendment, _ = amend(read(base, {"requirements.txt": "lib"}), lib="1")
    assert [pin.name for pin in amendment.rivals] == absent


def test_a_lines_options_and_hashes_are_kept_and_new_wheels_change_nothing(read, amend):
    line = "lib=={} --config-settings=cmake.args='-DA=1 -DB=2' \\\n --hash=sha256:{}"
    _, head = amend(read(*({"requirements.txt": line.format(v, v)} for v in (1, 2))))
    pin = head.wanted[0].pin
    assert (pin.build_options, pin.hashes) == (
        ("--config-settings=cmake.args=-DA=1 -DB=2",),
        ("sha256:2",),
    )
    more = [{"requirements.txt": line.format(1, hashes)} for hashes in ("1", "1 --hash=sha256:9")]
    assert amend(read(*more))[1].wanted == []


def test_what_does_not_change_a_version_changes_nothing(read, wants):
    base = {"requirements.txt": "a==1\nb==2\nnot a pin\n", "uv.lock": UV.format(3)}
    head = {
        "requirements.txt": "# sorted\nnot a pin\nB == 2\n",
        "pyproject.toml": PROJECT.format("a==1"),
    }
    assert wants(read(base, head | {"uv.lock": UV.format(3)})) == [[], []]


@pytest.mark.parametrize(
    ("ranges", "locks", "expected"),
    [
        ((">=1", ">=1"), (1, 2), [["lib==1"], ["lib==2"]]),
        ((">=1", ">=2"), (1, 2), [["lib==1"], ["lib==2"]]),
        ((">=1", ">=2"), (3, 3), [[], []]),
        ((">=1", ">=4"), (3, 3), [["lib==3"], ["lib>=4"]]),
    ],
)
def test_a_lock_narrows_a_range_unless_it_is_stale(read, wants, ranges, locks, expected):
    sides = [
        {"pyproject.toml": PROJECT.format(f"lib{limit}"), "uv.lock": UV.format(version)}
        for limit, version in zip(ranges, locks, strict=True)
    ]
    assert wants(read(*sides)) == expected


def test_of_several_locked_builds_the_installed_kind_counts(read, wants):
    locks = [{"uv.lock": UV.format(f"{v}+cpu") + UV.format(f"{v}+cu130")} for v in (1, 2)]
    assert wants(read(*locks), lib="2+cpu") == [["lib==1+cpu"], ["lib==2+cpu"]]


def test_included_files_and_index_options_are_followed_from_a_subfolder(read, amend, monkeypatch):
    monkeypatch.setenv("INDEX", "https://example.invalid")
    top = "--extra-index-url ${INDEX}\n-f wheels\n-r deps/all.in\n"
    sides = [{"requirements.txt": top, "deps/all.in": f"-rall.in\nlib=={v}"} for v in (1, 2)]
    _, head = amend(read(*sides, folder="perf"))
    options = ("--extra-index-url https://example.invalid", "--find-links ./../wheels")
    assert head.wanted[0].pin.index == options


def test_a_pull_request_cannot_turn_its_own_pins_off(read, wants):
    base, head = ({"requirements.txt": f"a=={v}", "other.in": f"b=={v}"} for v in (1, 2))
    assert wants(read(base, head, (None, [])))[1] == ["a==2"]
    assert wants(read(base, head, (["other.in"], [])))[1] == ["b==2"]
    assert wants(read(base, head, ([], []))) == [[], []]
    with pytest.raises(UsageError, match="neither side has the file 'typo"):
        read(base, head, (None, ["typo.txt"]))


def test_what_cannot_be_told_is_an_error_that_names_the_file(read, wants):
    pins = read({}, {"requirements.txt": "lib==1", "constraints.txt": "lib==2"})
    with pytest.raises(SetupError, match=r"==1 in requirements\.txt and ==2 in constraints"):
        wants(pins)
    with pytest.raises(SetupError, match=r"In uv\.lock: TOMLDecodeError"):
        wants(read({}, {"uv.lock": "<<<<<<<"}))


def test_a_wheel_or_folder_counts_by_its_content(read, wants, tmp_path):
    for side, code in (("base", "1"), ("head", "2")):
        wheel = save_wheel(tmp_path / side / "vendor", "fast", "1.0", code)
    files = {"requirements.txt": f"vendor/{wheel.name}\n./lib[x]\n", "lib/pyproject.toml": PROJECT}
    pins = read(files | {"lib/a.py": "1"}, files | {"lib/a.py": "2"})
    assert wants(pins) == [[f"./vendor/{wheel.name}", "./lib[x]"]] * 2


def test_a_branch_counts_by_its_commit(project):
    project.commit()
    requirement = f"lib @ git+{project.root.as_uri()}@main"
    before = branch_commit(requirement, project.root, 60)
    assert project.commit() in branch_commit(requirement, project.root, 60) != before


def test_names():
    spellings = [
        "My_Lib[x]>=1",
        "w/my_lib-1-py3-none-any.whl",
        f"git+{GIT}#egg=my.lib",
        "my-lib @ a",
    ]
    assert set(map(package_name, spellings)) == {"my-lib"}


PIECES = [
    "lib",
    "==1",
    ">=",
    ";",
    " ",
    "\n",
    "\\",
    "#",
    "-r ",
    "-e ",
    "-f",
    "@",
    "./",
    "[",
    "]",
    "=",
]
PIECES += ["'", "git+", "file:", "//", "os_name", "~=", "\0", "[[package]]\n", "name", "1", "é"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_named_as_unreadable(read, wants, text):
    names = ["requirements.txt", "uv.lock", "pyproject.toml", "setup.py", "setup.cfg", "Pipfile"]
    files = dict.fromkeys([*names, "Pipfile.lock", "pdm.lock"], text)
    assert wants(read(files, files)) == [[], []]
    for name in files:
        try:
            assert (
                wants(read(dict.fromkeys(files, ""), dict.fromkeys(files, "") | {name: text}))[0]
                == []
            )
        except SetupError as error:
            assert f"In {name}: " in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PROJECT.format("lib") + "[[tool.uv.index]]\nurl = '{}'"),
        ("pyproject.toml", PROJECT.format("lib") + "[[tool.pdm.source]]\nname = 'a'\nurl = '{}'"),
        ("pyproject.toml", POETRY.format("'*'") + "[[tool.poetry.source]]\nname = 'a'\nurl = '{}'"),
        ("Pipfile", "[[source]]\nname = 'a'\nurl = '{}'\n[packages]\nlib = '*'"),
    ],
)
def test_another_index_of_the_project_is_a_difference(read, amend, name, text):
    sides = [{name: text.format(f"https://example.invalid/{kind}")} for kind in ("a", "b")]
    (wanted,) = amend(read(*sides), lib="1")[1].wanted
    assert (wanted.pin.index, wanted.is_other_build) == (
        ("--extra-index-url https://example.invalid/b",),
        True,
    )
