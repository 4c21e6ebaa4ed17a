"""Reading a project's pins, and what each side wants where they differ."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.models import save_wheel

from perfsuite.environments.environment import Side
from perfsuite.environments.pins.files import read_both
from perfsuite.environments.pins.wanted import unreadable, wanted_by
from perfsuite.environments.requirements import content, package_name, without_passwords
from perfsuite.errors import UsageError

PYTHON = {"python": "3.11.2"}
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
        return read_both([Side(top / folder, checkout=top) for top in tops], lists)

    return both


def wants(pins, **installed):
    found = (wanted_by(own, other, PYTHON | installed) for own, other in (pins, pins[::-1]))
    return [[each.conflict or each.requirement for each in side.values()] for side in found]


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
            UV.format(1) + "resolution-markers = [\"python_full_version < '3.11'\"]\n"
            + UV.format(2) + "resolution-markers = [\"python_full_version >= '3.11'\"]\n",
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
    ],
)  # fmt: skip
def test_each_kind_of_file(read, name, text, expected):
    pins = read({}, {name: text})
    assert (wants(pins), unreadable(*pins[::-1])) == ([[], [expected]], None)


def test_what_does_not_change_a_version_changes_nothing(read):
    base = {"requirements.txt": "a==1\nb==2\nnot a pin\n", "uv.lock": UV.format(3)}
    head = {
        "requirements.txt": "# sorted\nnot a pin\nB == 2\n",
        "pyproject.toml": PROJECT.format("a==1"),
    }
    assert read(base, head | {"uv.lock": UV.format(3)}) == [set(), set()]


@pytest.mark.parametrize(
    ("ranges", "locks", "expected"),
    [
        ((">=1", ">=1"), (1, 2), [["lib==1"], ["lib==2"]]),
        ((">=1", ">=2"), (1, 2), [["lib==1"], ["lib==2"]]),
        ((">=1", ">=2"), (3, 3), [[], []]),
        ((">=1", ">=4"), (3, 3), [["lib==3"], ["lib>=4"]]),
    ],
)
def test_a_lock_narrows_a_range_unless_it_is_stale(read, ranges, locks, expected):
    sides = [
        {"pyproject.toml": PROJECT.format(f"lib{limit}"), "uv.lock": UV.format(version)}
        for limit, version in zip(ranges, locks, strict=True)
    ]
    assert wants(read(*sides)) == expected


def test_of_several_locked_builds_the_installed_kind_counts(read):
    locks = [{"uv.lock": UV.format(f"{v}+cpu") + UV.format(f"{v}+cu130")} for v in (1, 2)]
    assert wants(read(*locks), lib="2+cpu") == [["lib==1+cpu"], ["lib==2+cpu"]]


def test_included_files_and_index_options_are_followed_from_a_subfolder(read, monkeypatch):
    monkeypatch.setenv("INDEX", "https://example.invalid")
    top = "--extra-index-url ${INDEX}\n-f wheels\n-r deps/all.in\n"
    sides = [{"requirements.txt": top, "deps/all.in": f"-rall.in\nlib=={v}"} for v in (1, 2)]
    base, head = read(*sides, folder="perf")
    options = ("--extra-index-url", "https://example.invalid", "-f", "./../wheels")
    assert wanted_by(head, base, PYTHON)["lib"].options == options


def test_a_pull_request_cannot_turn_its_own_pins_off(read):
    base, head = ({"requirements.txt": f"a=={v}", "other.in": f"b=={v}"} for v in (1, 2))
    assert wants(read(base, head, (None, [])))[1] == ["a==2"]
    assert wants(read(base, head, (["other.in"], [])))[1] == ["b==2"]
    assert wants(read(base, head, ([], []))) == [[], []]
    with pytest.raises(UsageError, match="neither side has the file 'typo"):
        read(base, head, (None, ["typo.txt"]))


def test_what_cannot_be_told_is_an_error_that_names_the_file(read):
    pins = read({}, {"requirements-a.txt": "lib==1", "requirements-b.txt": "lib==2"})
    assert "==1 in requirements-a.txt and ==2 in requirements-b.txt" in wants(pins)[1][0]
    assert "In uv.lock: TOMLDecodeError" in unreadable(*read({}, {"uv.lock": "<<<<<<<"})[::-1])


def test_a_wheel_or_folder_counts_by_its_content(read, tmp_path):
    for side, code in (("base", "1"), ("head", "2")):
        wheel = save_wheel(tmp_path / side / "vendor", "fast", "1.0", code)
    files = {"requirements.txt": f"vendor/{wheel.name}\n./lib[x]\n", "lib/pyproject.toml": PROJECT}
    pins = read(files | {"lib/a.py": "1"}, files | {"lib/a.py": "2"})
    assert wants(pins) == [[f"./vendor/{wheel.name}", "./lib[x]"]] * 2
    for spelling in ("./lib[x]", "me[x] @ file:lib", "lib/"):
        assert content(spelling, tmp_path / "base") != content(spelling, tmp_path / "head")


def test_a_branch_counts_by_its_commit(project):
    project.commit()
    requirement = f"lib @ git+{project.root.as_uri()}@main"
    before = content(requirement, project.root)
    assert project.commit() in content(requirement, project.root) != before


def test_names_and_passwords():
    spellings = [
        "My_Lib[x]>=1",
        "w/my_lib-1-py3-none-any.whl",
        f"git+{GIT}#egg=my.lib",
        "my-lib @ a",
    ]
    assert set(map(package_name, spellings)) == {"my-lib"}
    assert "secret" not in without_passwords("lib @ https://me:secret@example.invalid/a.whl")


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


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_named_as_unreadable(read, text):
    files = dict.fromkeys(["requirements.txt", "uv.lock", "pyproject.toml"], text)
    assert read(files, files) == [set(), set()]
    pins = read(dict.fromkeys(files, ""), files)
    assert wants(pins)[0] == []
