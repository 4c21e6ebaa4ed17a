"""Each side runs with the versions that its own files name."""

import pytest
from support.project import Project, naps, verdicts

FAST = "return nap(0.01)"
USES = "import speed; return nap(speed.SECONDS)"
LOCK = '[[package]]\nname = "{}"\nversion = "{}"\n'


@pytest.mark.slow
def test_a_raised_pin_counts_for_the_cases_that_import_it(project, packages):
    for version, seconds in (("1.0", 0.01), ("2.0", 0.04)):
        packages.publish("speed", version, f"SECONDS = {seconds}", installed=version == "2.0")
        packages.publish("linter", version, installed=version == "2.0")
    naps(project, uses=USES, ignores=FAST)
    project.write("requirements.txt", "speed==1.0\nlinter==1.0\n")
    project.commit()
    project.write("requirements.txt", "speed==2.0\nlinter==2.0\n")
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"uses": "regressed", "ignores": "unchanged"}
    assert "Packages: speed 1.0 -> 2.0, linter 1.0 -> 2.0" in outcome.output
    assert outcome.output.count("installing") == 1
    applied = {"path": "requirements.txt", "account": "applied", "to": "environment"}
    assert outcome.document["files"] == [applied]


@pytest.mark.slow
def test_a_locked_package_that_only_the_old_version_imports(project, packages):
    packages.publish("speed", "1.0", "from inner import SECONDS")
    packages.publish("speed", "2.0", "SECONDS = 0.04", installed=True)
    packages.publish("inner", "1.0", "SECONDS = 0.01")
    naps(project, a=USES)
    project.write("uv.lock", LOCK.format("speed", "1.0") + LOCK.format("inner", "1.0"))
    project.commit()
    project.write("uv.lock", LOCK.format("speed", "2.0"))
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"a": "regressed"}
    assert [each["name"] for each in outcome.document["packages"]] == ["inner", "speed"]


@pytest.mark.slow
def test_a_package_that_another_has_replaced(project, packages):
    packages.publish("old_kernels", "1.0", "SECONDS = 0.01", module="speed")
    packages.publish("new_kernels", "1.0", "SECONDS = 0.04", module="speed", installed=True)
    naps(project, a=USES)
    project.write("requirements.txt", "old-kernels==1.0\nperfsuite==0.0.1\n")
    project.commit()
    project.write("requirements.txt", "new-kernels==1.0\nperfsuite==0.0.2\n")
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"a": "regressed"}, outcome.output


@pytest.mark.slow
def test_a_pin_that_cannot_be_installed_fails_and_an_unchanged_one_is_not_tried(project, packages):
    packages.publish("speed", "2.0", "SECONDS = 0.01", installed=True)
    naps(project, a=USES)
    project.write("requirements.txt", "speed==404\n")
    project.commit()
    unchanged = project.perfsuite("compare", "main")
    assert (unchanged.code, "pins" in unchanged.output) == (0, False)
    project.write("requirements.txt", "speed==2.0\n")
    for sides in (("main", "."), (".", "main")):
        outcome = project.perfsuite("compare", *sides)
        assert (outcome.code, "cannot be installed" in outcome.only["reason"]) == (3, True)


@pytest.mark.slow
def test_a_vendored_wheel_is_installed_although_its_version_is_there(project, packages):
    path = packages.publish(
        "speed", "1.0", "SECONDS = 0.01", installed=True, to=project.root / "vendor"
    )
    naps(project, a=USES)
    project.write("requirements.txt", f"vendor/{path.name}\n")
    project.commit()
    packages.publish("speed", "1.0", "SECONDS = 0.04", to=path.parent)
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"a": "regressed"}
    (package,) = outcome.document["packages"]
    assert path.name in package["head"] != package["base"]


@pytest.mark.slow
def test_a_folder_and_a_git_url_are_installed_by_their_content(project, tmp_path):
    library = Project(tmp_path / "library")
    for each, folder, name in ((library, ".", "far"), (project, "lib", "near")):
        each.write(f"{folder}/pyproject.toml", f'[project]\nname = "{name}"\nversion = "1.0"')
        each.write(f"{folder}/{name}.py", "SECONDS = 0.01")
    naps(project, **{name: USES.replace("speed", name) for name in ("far", "near")})
    pins = f"./lib\nfar @ git+{library.root.as_uri()}@"
    project.write("requirements.txt", pins + library.commit())
    project.commit()
    library.write("far.py", "SECONDS = 0.04")
    project.write("lib/near.py", "SECONDS = 0.04")
    project.write("requirements.txt", pins + library.commit())
    before = project.git("status", "--porcelain")
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"far": "regressed", "near": "regressed"}, outcome.output
    assert [each["name"] for each in outcome.document["packages"]] == ["far", "near"]
    assert project.git("status", "--porcelain") == before


@pytest.mark.slow
def test_a_build_has_its_sides_packages(project, packages):
    packages.publish("exporter", "1.0", "print('SECONDS = 0.01')")
    packages.publish("exporter", "2.0", "print('SECONDS = 0.04')", installed=True)
    naps(project, a=USES)
    project.write("requirements.txt", "exporter==1.0")
    project.commit()
    project.write("requirements.txt", "exporter==2.0")
    outcome = project.perfsuite("compare", "main", "--build", "python -m exporter >speed.py")
    assert verdicts(outcome) == {"a": "regressed"}, outcome.output


@pytest.mark.slow
def test_a_child_imports_its_sides_code_in_spite_of_an_editable_install(project, packages):
    path = str(project.root / "in/speed.py")
    finder = f"""
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == "speed":
            return importlib.util.spec_from_file_location(name, {path!r})
sys.meta_path.append(Finder)
"""
    (packages.site / "sitecustomize.py").write_text(finder)
    child = "subprocess.check_output(['python', '-c', 'import speed; print(speed.SECONDS)'])"
    naps(project, a=f"import subprocess; return nap(float({child}))")
    project.write("in/speed.py", "SECONDS = 0.01")
    project.commit()
    project.write("in/speed.py", "SECONDS = 0.04")
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"a": "regressed"}, outcome.output
