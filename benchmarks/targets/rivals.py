"""Stock asv, pytest-benchmark and pyperf, on a repository with the branches `main` and `change`.

Each gives, for every case, its ratio and whether the tool calls it slower or faster.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

THRESHOLD = 1.02
EARLIER = "a742e4f"  # Each side had fork servers of its own, and no launch was plain.

_LOAD = """
import numpy, onnxruntime

def load(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    feed = {"x": numpy.random.rand(*session.get_inputs()[0].shape).astype("float32")}
    return lambda: session.run(None, feed)
"""
# asv's own environments would add an install to its time. This one only checks the commit out.
_ASV_ENVIRONMENT = """
import os, sys
from asv import environment, util

class Plain(environment.Environment):
    tool_name = "plain"
    _requirements = {}

    def create(self):
        pass

    def install_project(self, conf, repo, commit_hash):
        self.checkout_project(repo, commit_hash)
        os.environ["CHECKOUT"] = self._build_root

    def run(self, args, **kwargs):
        return util.check_output([sys.executable, *args], **kwargs)
"""
_ASV_BENCHMARK = """
import os

class Suite:
    params = [{names}]

    def setup(self, name):
        self.call = load(os.path.join(os.environ["CHECKOUT"], name + ".onnx"))
        self.call()

    def time_call(self, name):
        self.call()
"""
_PYTEST_BENCHMARK = """
import pytest

@pytest.mark.parametrize("name", {names})
def test_call(benchmark, name):
    call = load(name + ".onnx")
    call()
    benchmark(call)
"""
_PYPERF = """
import functools, pyperf

loaded = functools.cache(load)
runner = pyperf.Runner(processes=5, values=5, loops=1, warmups=2)
for name in {names}:
    runner.bench_func(name, lambda name=name: loaded(name + ".onnx")())
"""


@dataclass(frozen=True)
class Finding:
    ratio: float
    slower: bool
    faster: bool


Findings = dict[str, Finding]


def run(folder: Path, *command: object, check: bool = True) -> str:
    arguments = [sys.executable, *map(str, command)]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=check).stdout


@contextmanager
def earlier_perfsuite() -> Iterator[None]:
    """Have the processes that start within this import perfsuite as it was at `EARLIER`."""
    with tempfile.TemporaryDirectory() as folder:
        for command in (["clone", Path(__file__).parents[2], "."], ["checkout", EARLIER]):
            subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
        run(Path(folder), "-m", "compileall", "perfsuite")
        with mock.patch.dict(os.environ, PYTHONPATH=folder):
            yield


def asv_continuous(repository: Path, names: list[str], benchmark: str | None = None) -> Findings:
    """`benchmark` is the source of a `Suite` whose `time_call` takes each of the names."""
    folder = repository.parent / "asv"
    (folder / "benchmarks").mkdir(parents=True, exist_ok=True)
    source = benchmark or _LOAD + _ASV_BENCHMARK.format(names=names)
    (folder / "benchmarks/__init__.py").write_text(source)
    (folder / "plain.py").write_text(_ASV_ENVIRONMENT)
    conf = {"version": 1, "project": "gate", "repo": str(repository), "branches": ["main"]}
    conf |= {"environment_type": "plain", "plugins": [".plain"]}
    (folder / "asv.conf.json").write_text(json.dumps(conf))
    run(folder, "-m", "asv", "machine", "--yes")
    run(folder, "-m", "asv", "continuous", "main", "change", check=False)
    return asv_compare(repository, names, factor=1.1)


def asv_compare(repository: Path, names: list[str], *, factor: float) -> Findings:
    """The verdict of the last `asv continuous`, at any factor."""
    folder = repository.parent / "asv"
    table = run(folder, "-m", "asv", "compare", "main", "change", "--factor", factor)
    marks = {name: mark for mark, name in re.findall(r"^\| ([-+ ]).*\('(\w+)'\)", table, re.M)}
    medians = []
    for ref in ("main", "change"):
        commit = subprocess.check_output(["git", "rev-parse", ref], cwd=repository, text=True)
        (stored,) = folder.glob(f"results/*/{commit[:8]}-*.json")
        medians.append(json.loads(stored.read_text())["results"]["Suite.time_call"][0])
    return {
        name: Finding(after / before, marks[name] == "+", marks[name] == "-")
        for name, before, after in zip(names, *medians, strict=True)
    }


def pytest_benchmark(repository: Path, names: list[str]) -> Findings:
    """As `--benchmark-compare-fail=median:2%` judges."""
    test = repository.parent / "test_rival.py"
    test.write_text(_LOAD + _PYTEST_BENCHMARK.format(names=names))
    medians = []
    for output in _on_each_side(repository):
        run(repository, "-m", "pytest", "-p", "no:perfsuite", test, f"--benchmark-json={output}")
        entries = json.loads(output.read_text())["benchmarks"]
        medians.append({entry["param"]: entry["stats"]["median"] for entry in entries})
    ratios = {name: medians[1][name] / medians[0][name] for name in names}
    return {name: Finding(r, r > THRESHOLD, r < 1 / THRESHOLD) for name, r in ratios.items()}


def pyperf(repository: Path, names: list[str]) -> Findings:
    """As `pyperf compare_to --min-speed 2` judges. 5 processes, not 20, to end in like time."""
    from pyperf import BenchmarkSuite

    script = repository.parent / "pyperf_rival.py"
    script.write_text(_LOAD + _PYPERF.format(names=names))
    outputs = []
    for output in _on_each_side(repository):
        run(repository, script, "--quiet", "--output", output)
        outputs.append(str(output))
    table = run(repository, "-m", "pyperf", "compare_to", "--min-speed", 2, *outputs)
    called = dict(re.findall(r"^(\w+): Mean.*x (slower|faster)", table, re.M))
    base, head = map(BenchmarkSuite.load, outputs)
    return {
        name: Finding(
            head.get_benchmark(name).mean() / base.get_benchmark(name).mean(),
            called.get(name) == "slower",
            called.get(name) == "faster",
        )
        for name in names
    }


def _on_each_side(repository: Path):
    for ref in ("main", "change"):
        subprocess.run(["git", "checkout", "-q", ref], cwd=repository, check=True)
        output = repository.parent / f"{ref}.json"
        output.unlink(missing_ok=True)
        yield output
