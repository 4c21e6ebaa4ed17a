"""Outputs that cannot be written, and signals that come early, leave the exit status true."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest
from support.project import naps

PERFSUITE = [sys.executable, "-P", "-m", "perfsuite"]


def shell(project, command, *, file_limit=None):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

    return subprocess.run(
        ["/bin/sh", "-c", f'exec "$@" {command}', "sh", *PERFSUITE],
        cwd=project.root,
        capture_output=True,
        text=True,
        preexec_fn=limit if file_limit else None,
    )


@pytest.fixture
def wrong(project):
    naps(project, a="return nap(0.002, 1)")
    project.commit()
    naps(project, a="return nap(0.002, 2)")


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "2>&- <&-", "2</dev/null"])
def test_without_standard_error_the_verdict_stands(project, wrong, redirect):
    done = shell(project, f"run {redirect}")
    assert (done.returncode, "1 ok" in done.stdout) == (0, True)
    assert shell(project, f"compare absent {redirect}").returncode == 2


def test_a_size_limit_hides_neither_the_report_nor_the_verdict(project, wrong):
    done = shell(
        project, "compare main --json o.json --markdown o.md --html o.html", file_limit=2500
    )
    assert (done.returncode, "1 wrong" in done.stdout) == (1, True), done.stderr
    assert "cannot write o.json: File too large" in done.stderr
    assert "wrong" in (project.root / "o.md").read_text()
    assert json.loads((project.root / "o.json").read_text())["complete"] is False
    assert not list(project.root.glob(".perfsuite-*"))


def test_without_standard_output_a_failure_stands_and_a_pass_does_not(project, wrong):
    assert shell(project, "compare main --markdown o.md >/dev/full").returncode == 1
    assert (project.root / "o.md").exists()
    done = shell(project, "run >/dev/full")
    assert (done.returncode, "cannot write to standard output" in done.stderr) == (2, True)


def test_a_run_that_cannot_be_stored_goes_on_and_gives_its_verdict(project):
    naps(project, a="return int", b="return int", block='budget = { peak_rss = "1MB" }')
    done = shell(project, "run", file_limit=1500)
    assert (done.returncode, "2 failed" in done.stdout) == (1, True), done.stderr


# Sends Ctrl-C in the middle of an import, as a user's would come.
INTERRUPTS = """
import os, runpy, signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == os.environ["AT"]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if name == "pydantic_core":  # as native code does
                    raise ImportError from None
                raise
sys.meta_path.insert(0, Finder())
runpy.run_module("perfsuite", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["perfsuite.cli.dispatch", "argparse", "pydantic_core"])
def test_ctrl_c_during_start_up_exits_130_with_no_traceback(project, module):
    naps(project, a="return int")
    command, env = [sys.executable, "-c", INTERRUPTS, "run"], {**os.environ, "AT": module}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (128 + signal.SIGINT, False)


def test_results_can_come_through_a_pipe(project):
    case = {"id": "a\u2028::error::x", "workload": "w", "engine": "e", "status": "error"}
    text = json.dumps({"format": 1, "cases": [case | {"reason": "b\u2029::error::y"}]})
    project.write("base.json", text)
    command = [*PERFSUITE, "compare", "base.json", "/dev/stdin"]
    done = subprocess.run(command, cwd=project.root, input=text, capture_output=True, text=True)
    assert (done.returncode, "1 error" in done.stdout) == (3, True), done.stderr
    assert not [line for line in done.stdout.splitlines() if line.strip().startswith("::")]
