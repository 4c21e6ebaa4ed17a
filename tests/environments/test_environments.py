import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support.models import save_matmul, save_wheel

REPOSITORY = Path(__file__).parents[2]
MATRIX = """
[engines.plain]
kind = "python"
{engine}
[workloads.mine]
kind = "python"
factory = "bench:make"
[[matrix]]
workload = "mine"
engine = "plain"
"""


def test_another_interpreter_sees_perfsuite_and_none_of_the_parents_packages(project):
    venv.create(project.root / "bare env", symlinks=True)
    project.write(
        "src/bench.py",
        """
        import importlib.util, os, sys

        def make():
            assert sys.prefix.endswith("bare env")
            assert not any(map(importlib.util.find_spec, ["numpy", "pydantic", "docs", "clock"]))
            assert (os.environ["LEVEL"], os.environ["OMP_NUM_THREADS"]) == ("3", "1")
            return int
        """,
    )
    project.matrix(MATRIX.format(engine='python = "bare env"\nenv = { LEVEL = 3 }'))
    outcome = project.perfsuite("run", env={"PYTHONPATH": str(Path(pytest.__file__).parents[1])})
    assert outcome.code == 0, outcome.output


def test_a_missing_interpreter_skips_an_optional_engine(project):
    project.matrix(MATRIX.format(engine='python = "python9.9"\noptional = true'))
    case = project.perfsuite("run").only
    assert (case["status"], "python9.9" in case["reason"]) == ("skipped", True)


@pytest.mark.slow
def test_requirements_are_laid_over_the_interpreter_once(project):
    # It replaces an installed package, and needs another that must not be installed again.
    wheel = save_wheel(project.root / "wheels", "iniconfig", "99.0", "", requires=["numpy"])
    project.write("bench.py", "import iniconfig, numpy\ndef make(): return int")
    engine = f'requires = "wheels/{wheel.name}"\nenv.PIP_NO_INDEX = 1'
    project.matrix(MATRIX.format(engine=engine))
    first, second = project.perfsuite("run"), project.perfsuite("run")
    assert first.only["versions"]["iniconfig"] == "99.0", first.output
    assert ("installing" in first.output, "installing" in second.output) == (True, False)
    assert list((project.root.parent / "cache").glob("layers/*/content/lib/*/*/iniconfig.py"))
    assert not list((project.root.parent / "cache").glob("layers/*/content/lib/*/*/numpy"))

    save_wheel(wheel.parent, "iniconfig", "99.0", "raise ValueError('rebuilt')")
    assert "rebuilt" in project.perfsuite("run").only["reason"]


def test_a_failed_install_shows_pips_words(project):
    project.matrix(MATRIX.format(engine='requires = "numpy==0.0.404"\nenv.PIP_NO_INDEX = 1'))
    assert "No matching distribution" in project.perfsuite("run").only["reason"]


def test_another_package_can_add_a_kind_by_entry_point(project):
    project.write("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    project.write(
        "site/extra-1.dist-info/entry_points.txt", "[perfsuite.workloads]\nsum = extra:Sum\n"
    )
    project.write(
        "site/extra.py",
        """
        from dataclasses import dataclass
        from perfsuite.sdk import PythonComponent
        from perfsuite.sdk import Workload
        from perfsuite.sdk import WorkloadOptions

        @dataclass(frozen=True, kw_only=True)
        class SumOptions(WorkloadOptions):
            count: int = 1

        class Sum(Workload):
            options_type, provides = SumOptions, ("python",)

            def components(self, prepared):
                return {"sum": PythonComponent(lambda: lambda: sum(range(self.options.count)))}

            def items_per_call(self):
                return self.options.count
        """,
    )
    matrix = MATRIX.format(engine="").replace('"python"\nfactory = "bench:make"', '"sum"')
    project.matrix(matrix + "params = { count = 7 }")
    outcome = project.perfsuite("run", env={"PYTHONPATH": str(project.root / "site")})
    assert outcome.only["details"]["items_per_call"] == 7


@pytest.mark.slow
def test_installed_from_git_it_measures_an_onnx_file(project, tmp_path):
    """The tutorial's test installs it from a folder, and the workflow's from a wheel."""
    url = f"git+{REPOSITORY.as_uri().replace('://', '://localhost')}"  # older pips need a host
    venv.create(tmp_path / "env", symlinks=True)
    programs = tmp_path / "env" / "bin"
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install"]
    subprocess.run([*install, f"perfsuite[onnxruntime] @ {url}"], check=True, cwd=tmp_path)
    save_matmul(project.root / "net.onnx")
    project.matrix(
        """
        [engines.ort]
        kind = "onnxruntime"
        [workloads.net]
        kind = "onnx"
        path = "net.onnx"
        [[matrix]]
        workload = "net"
        engine = "ort"
        """
    )
    output = subprocess.check_output([programs / "perfsuite", "run"], cwd=project.root, text=True)
    assert "1 ok" in output
