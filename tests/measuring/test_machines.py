import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import PERF_TEST, naps, verdicts, wait_for

from perfsuite.measuring.shards import split
from perfsuite.results.store import claim_output

FAST, SLOW = "return nap(0.01)", "return nap(0.04)"
GATEWAY = """
import socket
from execnet.script.socketserver import startserver
from execnet.gateway_base import get_execmodel
import execnet.script.socketserver as server
server.execmodel = get_execmodel("thread")
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
startserver(listener)
"""
ARTIFACT = """
from perfsuite.measuring.launching.launch import Launch
Launch.time_stages = lambda self: self.side.add_artifacts({"picture.png": b"\\xff"})
"""


@given(st.lists(st.floats(0.1, 100), min_size=1, max_size=40), st.integers(1, 6))
def test_shards_hold_every_case_once_and_are_balanced(durations, count):
    seconds = {f"case{n}": value for n, value in enumerate(durations)}
    shards = split(list(seconds), count, seconds)
    assert sorted(case for shard in shards for case in shard) == sorted(seconds)
    loads = [sum(map(seconds.get, shard)) for shard in shards]
    assert max(loads) - min(loads) <= max(durations) + 1e-6


def sharded(project, count, *command):
    files = [project.root.parent / f"shard{index}.json" for index in range(1, count + 1)]
    for index, file in enumerate(files, 1):
        project.command(*command, f"--shard={index}/{count}", "--json", file)
    return files


def test_merged_shards_are_one_run_and_a_missing_one_is_an_error(project):
    naps(project, a=FAST, b=FAST)
    project.commit()
    files = sharded(project, 3, "run")
    whole = project.perfsuite("merge", *files)
    assert (whole.code, set(whole.cases)) == (0, {"a-plain", "b-plain"}), whole.output
    partial = project.perfsuite("merge", *files[1:])
    assert (partial.code, "shard 1/3 is missing" in partial.output) == (3, True)
    assert not partial.document["complete"]
    project.commit()
    project.perfsuite("run", "--shard=1/3", "--durations", files[0])
    other = shutil.copy(project.json, project.root / "other.json")
    assert "commits differ" in project.perfsuite("merge", other, *files[1:]).output


def test_a_sharded_comparison_spends_the_false_alarm_rate_of_the_whole(scripted):
    from perfsuite.verdict.judge import ErrorBudget

    naps(scripted, a=FAST, b=FAST, gone=FAST)
    scripted.commit()
    naps(scripted, a=SLOW, b=FAST)
    outcome = scripted.perfsuite("merge", *sharded(scripted, 2, "compare", "main"))
    assert verdicts(outcome) == {"a": "regressed", "b": "unchanged", "gone": "removed"}
    assert outcome.code == 1
    assert outcome.cases["a-plain"]["launches"] >= ErrorBudget(2).trials_to_confirm
    assert ErrorBudget(2).trials_to_confirm > ErrorBudget(1).trials_to_confirm


def logged(log, body):
    return f"import os; print(os.getppid(), file=open({str(log)!r}, 'a')); {body}"


@pytest.mark.parametrize("command", [["run"], ["compare", "main"]])
def test_an_interrupted_run_resumes(project, command):
    first, second = project.root.parent / "first", project.root.parent / "second"
    hangs = f"time.sleep(float(os.getenv('HANG', 0))); {FAST}"
    naps(project, first=logged(first, "return nap(0, 2)"), second=logged(second, hangs))
    project.commit()
    naps(project, first=logged(first, FAST), second=logged(second, hangs))
    process = project.start("perfsuite", *command, "--json", project.json, env={"HANG": "999"})
    wait_for(second.exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    first.unlink()
    resumed = project.finish(
        project.start("perfsuite", *command, "--resume", "--json", project.json)
    )
    assert (len(resumed.cases), resumed.document["complete"]) == (2, True), resumed.output
    assert not first.exists()


@pytest.mark.parametrize(
    "command", [["run"], pytest.param(["compare", "main"], marks=pytest.mark.slow)]
)
def test_a_kill_loses_nothing_that_was_finished_or_resumed(project, command):
    """`first` fails, so a resumed run measures it again, and is killed there."""
    log = project.root.parent / "log"
    kill = "os.getenv('KILL') == '{}' and os.kill(os.getppid(), 9)"
    bodies = {
        "first": f"import os; {kill.format('first')}; 1 / 0",
        "done": logged(log, "return nap(0, 2)"),
        "last": f"import os; {kill.format('last')}; {FAST}",
    }
    naps(project, **bodies)
    project.commit()
    naps(project, **bodies | {"done": logged(log, FAST)})
    arguments = (*command, "--resume", "--json", project.json)
    for name in ("last", "first"):
        killed = project.finish(project.start("perfsuite", *arguments, env={"KILL": name}))
        assert (killed.code, "done-plain" in killed.cases) == (-9, True), killed.output
        log.unlink(missing_ok=name == "first")
    assert len(project.finish(project.start("perfsuite", *arguments)).cases) == 3
    assert not log.exists()


@pytest.mark.parametrize("command", [["run"], ["compare", "main"]])
def test_a_shard_that_was_killed_as_it_started_is_missing_and_no_stranger(project, command):
    naps(project, a=FAST, b=FAST)
    project.commit()
    whole, killed = project.root.parent / "whole.json", project.root.parent / "killed.json"
    quick = ["--time-budget=1ms"] * (command != ["run"])
    project.finish(project.start("perfsuite", *command, *quick, "--shard=1/2", "--json", whole))
    claim_output(killed)
    for files in ([killed, whole], [whole, killed], [killed]):
        outcome = project.perfsuite("merge", *files)
        assert (outcome.code, "killed.json did not finish" in outcome.output) == (3, True)


def test_a_run_does_not_resume_after_an_edit(project):
    naps(project, a=FAST)
    project.commit()
    project.perfsuite("run")
    (stored,) = project.stored_runs()
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"complete": False}))
    naps(project, a=SLOW)
    outcome = project.perfsuite("run", "--resume")
    assert "the code has changed" in outcome.output
    assert outcome.only["metrics"]["latency"]["summary"]["min"] >= 0.04


@pytest.mark.engines
def test_remote_workers_need_no_shared_disk_and_a_killed_one_loses_only_its_case(project):
    doomed, others = project.root.parent / "doomed", project.root.parent / "others"
    hangs = logged(doomed, f"time.sleep(float(os.getenv('HANG', 0))); {FAST}")
    naps(project, a=logged(others, FAST), b=hangs, c=logged(others, FAST), d=logged(others, FAST))
    project.write("test_perf.py", PERF_TEST)
    project.write("conftest.py", ARTIFACT)
    project.commit()
    servers, arguments = [], ["--dist=load", "--max-worker-restart=0"]
    try:
        for number in range(2):
            copy = shutil.copytree(project.root, project.root.parent / f"machine{number}")
            command = ["env", "HANG=999", sys.executable, "-c", GATEWAY]
            servers.append(subprocess.Popen(command, cwd=copy, stdout=subprocess.PIPE, text=True))
            port = servers[-1].stdout.readline().strip()
            arguments.append(f"--tx=socket=127.0.0.1:{port}//chdir={copy}")
        process = project.start("pytest", *arguments, f"--perf-json={project.json}")
        wait_for(lambda: process.poll() is not None or (doomed.exists() and doomed.read_text()))
        assert process.poll() is None, project.finish(process).output
        wait_for(lambda: len(json.loads(project.json.read_text())["cases"]) >= 2)
        next(each for each in servers if str(each.pid) in doomed.read_text()).kill()
        outcome = project.finish(process)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    assert (outcome.code != 0, outcome.document["complete"]) == (True, False), outcome.output
    assert not list(project.root.parent.glob("machine*/.perfsuite"))
    shutil.rmtree(project.root.parent / "machine0")
    for case in outcome.cases.values():
        picture = Path(case["artifacts"]["picture.png"])
        assert (picture.is_relative_to(project.root), picture.read_bytes()) == (True, b"\xff")
    others.write_text("")
    resumed = project.pytest("--perf-resume", "-n", "2")
    assert (resumed.code, len(resumed.cases)) == (0, 4), resumed.output
    assert len(others.read_text().split()) == 3 - len(outcome.cases)
