"""Every changed file is used by a case, applied, or out of reach. What is none of those fails."""

import os
import sys
from importlib import metadata
from pathlib import PurePosixPath

import pytest
from support.project import naps, pasted, verdicts

from perfsuite.environments.changes import describe_tree
from perfsuite.environments.pins.stated import is_dependency_file, stated_versions
from perfsuite.environments.sources_of_data import gives_path, paths_in, read_parts

READS = "import subprocess; subprocess.run(['cat', 'models/w.bin']); return nap(0.01)"
FETCH = "URL=https://example.invalid/{}\nmkdir -p models && echo $URL >models/w.bin\n"
MINOR = sys.version_info.minor


def test_weights_behind_a_changed_script_fail_until_each_side_makes_its_own(project):
    naps(project, reads=READS, other="return nap(0.01)")
    for name, text in {
        ".gitignore": "models/",
        "models/w.bin": "",
        "get.sh": FETCH.format(1),
    }.items():
        project.write(name, text)
    project.commit()
    project.write("get.sh", FETCH.format(2))
    project.append("bench.py", "# an edit")
    outcome = project.perfsuite("compare", "main", "--skip-untouched")
    assert (outcome.code, verdicts(outcome)) == (3, {"reads": "error", "other": "unchanged"})
    assert 'add build = "bash get.sh" to [defaults]' in outcome.output
    assert "Files: 2 changed, of which 1 used by a case, 1 out of reach" in outcome.output
    built = project.perfsuite("compare", "main", "-k", "reads", "--build", "bash get.sh")
    assert built.code == 0
    assert built.document["files"] == [
        {"path": "bench.py", "account": "used", "cases": ["reads-plain"]},
        {"path": "get.sh", "account": "applied", "to": "build"},
    ]
    project.append("perfsuite.toml", pasted(outcome.output))
    assert verdicts(project.perfsuite("compare", "main", "-k", "reads")) == {"reads": "accepted"}


def test_everyday_edits_beside_ignored_weights_pass_with_no_warning(project):
    files = {
        ".gitignore": "models/\n{}",
        ".github/workflows/ci.yml": "run: curl -o models/w.bin {}\npip install numpy=={}",
        "Makefile": "models/w.bin:\n\tcurl -o $@ u\nclean:\n\trm -rf models {}\nlint:\n\truff {}\n",
        "tests/test_w.py": "open('models/w.bin'), {}",
        "Dockerfile": f"FROM python:3.{MINOR}-v{{}}\nCOPY models/ /m\nRUN pip install numpy==1\n",
        "docs/requirements.txt": "numpy=={}",
        "site/requirements.txt": "numpy=={}",
        "site/app.py": "print('Loading models', row['models'], {})",
        "README.md": "Put it in models/w.bin {}",
    }
    naps(project, reads=f"import numpy; {READS}")
    project.write("models/w.bin", "")
    for name, text in files.items():
        project.write(name, text.format(1, 1))
    project.commit()
    for name, text in files.items():
        project.write(name, text.format(2, 2))
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, outcome.document["warnings"]) == (0, []), outcome.output


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("get.sh", "URL=u/{}\ncurl -o models/net/w.bin $URL", True),
        ("get.sh", "tar xf v{}.tar -C $ROOT/models", True),
        ("get.sh", "curl -o models/net/w.bin u  # {}", False),
        ("get.sh", "curl -o other/w.bin u/{}x", False),
        ("get.py", "fetch({}, Path('models') / name)", True),
        ("get.py", "'''Reads models/net/w.bin'''\nimport app.models\nx = {}", False),
        ("dvc.lock", "outs:\n- path: models\n  md5: {}", True),
        ("SHA256SUMS", "{}abc *models/net/w.bin", True),
        ("models/net/SHA256SUMS", "{}abc  w.bin", True),
        ("models/net/w.bin.sha256", "{}abc", True),
        ("Makefile", "V := {}\nmodels/net/w.bin:\n\tcurl -o $@ u/$(V)\n", True),
        ("Makefile", "V := {}\nmodels/net/w.bin:\n\tcurl -o $@ u\nlint:\n\truff $(V)", False),
        ("Dockerfile", "ARG V={}\nFROM a\nRUN curl u/$V \\\n  -o /app/models/net/w.bin", True),
        ("weights.json", '{{"path": "models/net/w.bin", "sha": {}}}', True),
        ("sums.txt", "{}" + "a" * 31 + "  models/net/w.bin", True),
        ("notes.txt", "Step {}: copy models/net/w.bin here", False),
        ("web/app.js", "const models = {}", False),
    ],
)
def test_which_edits_stand_for_ignored_data(tmp_path, file, text, expected):
    parts = []
    for version in (1, 2):
        path = tmp_path / PurePosixPath(file).name
        path.write_text(text.format(version))
        parts.append(read_parts(path))
    edited, starts = parts[0] ^ parts[1], [PurePosixPath(file).parent]
    found = edited and gives_path(paths_in(edited, file), "models/net/w.bin", "models", starts)
    assert bool(found) == expected


@pytest.mark.parametrize(
    ("file", "text", "name", "expected"),
    [
        ("Dockerfile", "RUN pip install 'my_lib[x]>=1.2,<2' b", "my-lib", ">=1.2,<2"),
        ("Dockerfile", "RUN pip install a \\\n  turbo", "turbo", ""),
        ("gpu.dockerfile", "ARG V=2.8.0\nRUN pip install lib==${V}", "lib", "==2.8.0"),
        ("Dockerfile", "FROM pytorch/pytorch:2.8.0-cuda12.6", "torch", "==2.8.0.*"),
        ("Dockerfile", "FROM python:3.12.4-slim", "python", "==3.12.*"),
        ("Dockerfile", "RUN apt-get install python3.12", "python", "==3.12.*"),
        (".python-version", "3.12.4\n", "python", "==3.12.*"),
        (".tool-versions", "python 3.12.4\n", "python", "==3.12.*"),
        ("environment.yml", "dependencies:\n- conda-forge::numpy=2.1", "numpy", "==2.1.*"),
        ("pixi.toml", '[dependencies]\nnumpy = ">=2.1,<3"', "numpy", ">=2.1,<3"),
        ("pixi.toml", 'numpy = { version = "2.1.*" }', "numpy", "==2.1.*"),
        ("pixi.lock", "- conda: c/my-lib-1.5.2-py311h57cc02b_1.conda", "my-lib", "==1.5.2.*"),
        ("conda-lock.yml", "- name: numpy\n  version: 2.1.3\n", "numpy", "==2.1.3"),
        ("setup.py", "deps = load(['lib==1.0'])", "lib", "==1.0"),
    ],
)  # fmt: skip
def test_the_versions_that_a_file_states(tmp_path, file, text, name, expected):
    (tmp_path / file).write_text(text)
    assert (is_dependency_file(file), stated_versions(tmp_path / file)[name]) == (True, {expected})


def test_a_version_that_cannot_be_applied_fails_the_cases_that_import_it(project, packages):
    packages.publish("speed", "2.0", installed=True)
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import speed'])"
    naps(project, child=f"{child}; return nap(0.01)", other="return nap(0.01)")
    project.write("docker/Dockerfile", "RUN pip install speed==1.0")
    project.commit()
    project.write("docker/Dockerfile", "RUN pip install speed==2.0")
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"child": "error", "other": "unchanged"}
    assert "changes speed from 1.0 to 2.0, but both sides ran with 2.0" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("new", "code"), [(f"3.{MINOR}.99", 0), (f"3.{MINOR + 1}", 3)])
def test_only_another_minor_version_of_python_fails(project, new, code):
    naps(project, a="return nap(0.01)")
    project.write(".python-version", f"3.{MINOR}.1")
    project.commit()
    project.write(".python-version", new)
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, "--base-python" in outcome.output) == (code, bool(code))


def test_a_trees_digest_follows_untracked_files_and_not_reports(project, tmp_path):
    project.commit()

    def digest_after(name, text):
        project.write(name, text)
        return describe_tree(project.root, tmp_path / "cache")

    reports = {
        "one.json": '{"format": 1, "cases": []}',
        "log.txt": "",
        "report.html": "",
        "a.log": "",
    }
    assert len({digest_after(*each) for each in reports.items()}) == 1
    edits = [("a.py", "1"), ("a.py", "2"), ("config.json", "{}"), ("texts.txt", "")]
    assert len({digest_after(*each) for each in [("a.log", "more"), *edits]}) == 5


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pixi.lock", "- conda: c/numpy-{}-py311_0.conda\n  depends:\n  - numpy >=1.{}"),
        ("pyproject.toml", "[project]\nname = 'a'\n[tool.pixi.dependencies]\nnumpy = '=={}'  # {}"),
    ],
)
@pytest.mark.slow
def test_without_its_tool_a_bump_in_pixis_files_fails(project, file, text):
    naps(project, a="import numpy; return nap(0.01)")
    project.write(file, text.format("1.0.0", 0))
    project.commit()
    project.write(file, text.format(metadata.version("numpy"), 1))
    outcome = project.perfsuite("compare", "main", env={"PATH": os.defpath})
    assert (outcome.code, f"{file} changes numpy" in outcome.output) == (3, True), outcome.output


@pytest.mark.slow
def test_another_projects_file_counts_for_a_case_that_runs_its_script(project, packages):
    packages.publish("speed", "2.0", installed=True)
    child = "import subprocess; subprocess.run(['python', 'api/serve.py'])"
    naps(project, runs=f"{child}; return nap(0.01)", other="import speed; return nap(0.01)")
    project.write("api/serve.py", "import speed")
    project.write("api/requirements.txt", "speed==1.0")
    project.commit()
    project.write("api/requirements.txt", "speed==2.0")
    assert verdicts(project.perfsuite("compare", "main")) == {"runs": "error", "other": "unchanged"}
