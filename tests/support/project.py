"""A user's project in a temporary folder, whose cases run in real workers."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from perfsuite import cli

_PYTHONPATH = os.getenv("PYTHONPATH")
QUICK = """
[defaults]
launches = 1
min_time = "10ms"
min_samples = 3
max_warmup = "300ms"
threads = 1
"""
PLAIN_ENGINE = '[engines.plain]\nkind = "python"\n'
PERF_TEST = """
import pytest

@pytest.mark.perf
def test_perf(case):
    case.measure()
"""


@dataclass
class Outcome:
    code: int
    output: str
    document: dict | None = None

    @property
    def cases(self):
        return {case["id"]: case for case in self.document["cases"]}

    @property
    def only(self):
        (case,) = self.document["cases"]
        return case


class Project:
    def __init__(self, root: Path):
        self.root = root
        self.json = root.parent / "out.json"
        root.mkdir()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def matrix(self, text, *, defaults=QUICK):
        return self.write("perfsuite.toml", defaults + textwrap.dedent(text))

    def factories(self, code, *names, block="", defaults=QUICK):
        """bench.py, and a case `NAME-plain` for each of the named factories in it."""
        self.write("bench.py", code)
        tables = [
            f'[workloads.{name}]\nkind = "python"\nfactory = "bench:{name}"\n' for name in names
        ]
        blocks = f'[[matrix]]\nworkload = {json.dumps(names)}\nengine = "plain"\n{block}\n'
        self.matrix("".join([PLAIN_ENGINE, *tables, blocks]), defaults=defaults)

    def start(self, module, *arguments, env=None):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, "COLUMNS": "200", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(self, process):
        output, _ = process.communicate(timeout=900)
        return self._outcome(process.returncode, output)

    def _outcome(self, code, output):
        document = json.loads(self.json.read_text()) if self.json.exists() else None
        return Outcome(code, output, document)

    def perfsuite(self, *arguments, env=None):
        if "--resume" not in arguments:
            self.json.unlink(missing_ok=True)
        return self.command(*arguments, "--json", self.json, env=env)

    def command(self, *arguments, env=None):
        """Run `perfsuite` in this process, which spares its imports, unless it has plug-ins."""
        arguments, env = list(map(str, arguments)), env or {}
        if env.get("PYTHONPATH", os.getenv("PYTHONPATH")) != _PYTHONPATH:
            return self.finish(self.start("perfsuite", *arguments, env=env))
        printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with (
            mock.patch.dict(os.environ, {"COLUMNS": "200", **env}),
            mock.patch("perfsuite.masking._remembered", set()),
            mock.patch("signal.signal"),
            # On a busy host, a case would spend seconds on taking its timings again.
            mock.patch("perfsuite.measuring.drivers.batched._FOR_RETAKES", 0.002),
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
        ):
            try:
                code = cli.main(arguments)
            except SystemExit as end:
                code = end.code
        return self._outcome(code, printed.buffer.getvalue().decode())

    def pytest(self, *arguments, env=None):
        self.json.unlink(missing_ok=True)
        # Rewriting the assertions of every installed plug-in would take a third of its time.
        own = ["--assert=plain", f"--perf-json={self.json}"]
        return self.finish(self.start("pytest", *arguments, *own, env=env))

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "init.defaultBranch=main", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def edit(self, name, old, new):
        path = self.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def append(self, name, text):
        self.write(name, f"{(self.root / name).read_text()}\n{text}\n")

    def stored_runs(self):
        return sorted((self.root / ".perfsuite" / "results").glob("*.json"))


def wait_for(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


# Naps of 20 ms, and a threshold so wide that only the tests' own 3x changes count.
GATE = QUICK + 'threshold = "50%"\ngate = ["latency"]\n'
NAPS = """
import time

def nap(seconds, value=1):
    def call():
        time.sleep(seconds)
        return value
    return call

"""


def naps(project, *, block="", defaults=GATE, **bodies):
    """A factory for each keyword, whose body may call `nap`."""
    code = NAPS + "".join(f"def {name}(): {body}\n" for name, body in bodies.items())
    project.factories(code, *bodies, block=block, defaults=defaults)


def waiver(cases, metric="latency", up_to=None, reason="it does more"):
    limit = f'up_to = "{up_to}"\n' if up_to else ""
    return f'[[accept]]\ncases = "{cases}"\nmetric = "{metric}"\n{limit}reason = "{reason}"\n'


def pasted(output):
    """The entries that a failure offers, as a user would copy them."""
    return "\n".join(re.findall(r"^\[\[accept\]\]\n(?:\w+ = .*\n)+", output, re.MULTILINE))


def verdicts(outcome):
    assert outcome.document, outcome.output
    return {case["workload"]: case["verdict"] for case in outcome.document["cases"]}
