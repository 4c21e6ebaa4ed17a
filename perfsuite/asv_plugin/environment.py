"""The asv environment type `perfsuite`: this interpreter, with nothing installed per commit."""

import atexit
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from asv import commands, util
from asv.commands import compare
from asv.environment import Environment
from asv.machine import Machine, MachineCollection

from perfsuite.api.chosen_cases import CaseGate
from perfsuite.api.comparing import Side
from perfsuite.asv_plugin.answers import Gate, History
from perfsuite.asv_plugin.tracks import COMPARING, Track, chosen_tags, matrix_near, tracks_of
from perfsuite.base.text import printable
from perfsuite.environments.git import resolve_commit
from perfsuite.errors import CaseError, UsageError
from perfsuite.host.watchdog import Watchdog
from perfsuite.matrix.case import Matrix

_ASV_DEFAULT_FACTOR = 1.1
_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

# By environment name. Not held by the environments, which `asv --parallel` pickles.
_sources: dict[str, Gate | History] = {}


def get_ready() -> None:
    """Spare the user asv's questions, and its bare "Unknown commit"."""
    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except util.UserError:
        MachineCollection.save(name, Machine.get_defaults())
    Path(".asv").mkdir(exist_ok=True)
    Path(".asv/.gitignore").write_text("*\n")
    with _as_asv_error():
        if _compared_commits():
            _let_any_verdict_count()


def _let_any_verdict_count() -> None:
    """asv passes a change of under 10%, but a verdict of 1.03 has been judged already."""
    asvs_rule = compare._is_result_better

    def is_better(a: float, b: float, a_stats: Any, b_stats: Any, *more: Any, **named: Any) -> Any:
        is_a_verdict = 1.0 in (a, b) and not any((*(a_stats or ()), *(b_stats or ())))
        return a < b if is_a_verdict else asvs_rule(a, b, a_stats, b_stats, *more, **named)

    compare._is_result_better = is_better


class PerfsuiteEnvironment(Environment):
    tool_name = "perfsuite"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        self._requirements = requirements
        super().__init__(conf, python, requirements, tagged_env_vars)
        self._benchmark_dir = Path(conf.benchmark_dir)
        # A file, because `asv --parallel` installs in another process. Each asv run has its own.
        self._commit_file = _scratch().folder / self.hashname
        with _as_asv_error():
            _matrix_and_tracks(self._benchmark_dir)

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit_file.read_text() if self._commit_file.exists() else None

    def create(self) -> None:
        """The interpreter is there already."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._commit_file.write_text(commit_hash)

    def run(self, args: list[str], **kwargs: Any) -> Any:
        """The matrix's benchmarks are answered here. Discovery gets a process, as usual."""
        _, tracks = _matrix_and_tracks(self._benchmark_dir)
        if args[1:2] == ["run"] and args[3] in tracks:
            # asv means it for the benchmark's process, and our workers inherit it from this one.
            if cores := json.loads(args[4]).get("cpu_affinity"):
                os.sched_setaffinity(0, cores)
            try:
                with _as_asv_error():
                    value = self._source().answer(tracks[args[3]], self.installed_commit_hash)
            except CaseError as error:
                print(printable(f"\n{error}"), file=sys.stderr)
                return printable(str(error)), "", 1
            Path(args[-1]).write_text(json.dumps(value))
            return "", "", 0
        if args[1:2] == ["run_server"]:
            raise util.UserError("perfsuite starts its own workers: leave launch_method unset")
        if args[1:2] == ["run"]:
            # Otherwise it would time the working tree under each commit's name.
            return f"{args[3]} is not in the matrix, and needs another environment_type", "", 1
        env = {**kwargs.pop("env", os.environ), **self._global_env_vars}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        if _compared_commits():
            env[COMPARING] = "1"
        return util.check_output([sys.executable, *args], env=env, **kwargs)

    def _source(self) -> Gate | History:
        if self.name not in _sources:
            matrix, tracks = _matrix_and_tracks(self._benchmark_dir)
            commits, side = _compared_commits(), self._side()
            source = _gate(matrix, tracks, side) if commits else History(matrix, side)
            _sources[self.name] = source
            atexit.register(source.close)
        return _sources[self.name]

    def _side(self) -> Side:
        """asv's own `pythons` and `matrix` keys."""
        requires = [
            name.removeprefix("pip+") + (f"=={version}" if version else "")
            for name, version in self.requirements.items()
        ]
        python = None if self.python == _THIS_PYTHON else f"python{self.python}"
        return Side(python=python, requires=requires, env={**self.build_env_vars, **self.env_vars})


def _gate(matrix: Matrix, tracks: dict[str, Track], side: Side) -> Gate:
    options = _continuous_options()
    assert options is not None
    patterns = options.bench or [""]
    chosen = [tracks[name].case for name in tracks if any(re.search(p, name) for p in patterns)]
    threshold = None if options.factor == _ASV_DEFAULT_FACTOR else options.factor - 1
    if threshold is not None and threshold <= 0:
        raise UsageError("--factor must be above 1")
    base, head = (replace(side, ref=commit) for commit in _compared_commits())
    gate = CaseGate(matrix, base, head, tags=chosen_tags(), threshold=threshold)
    gate.chosen = list({case.id: case for case in chosen}.values())
    return Gate(gate, str(head.ref))


@cache
def _continuous_options() -> Namespace | None:
    """asv tells a plugin nothing of its command, so read the command line as it did."""
    if "continuous" not in sys.argv:
        return None
    options: Namespace = commands.make_argparser()[0].parse_args()
    return options if options.func.__self__.__name__ == "Continuous" else None


@cache
def _compared_commits() -> tuple[str, ...]:
    options = _continuous_options()
    refs = (options.base or f"{options.branch}^", options.branch) if options else ()
    return tuple(resolve_commit(Path.cwd(), ref) for ref in refs)


@cache
def _matrix_and_tracks(benchmark_dir: Path) -> tuple[Matrix, dict[str, Track]]:
    matrix = matrix_near(benchmark_dir)
    return matrix, tracks_of(matrix, comparing=bool(_compared_commits()))


@cache
def _scratch() -> Watchdog:
    watchdog = Watchdog()
    atexit.register(watchdog.close)
    return watchdog


@contextmanager
def _as_asv_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise util.UserError(str(error)) from None
