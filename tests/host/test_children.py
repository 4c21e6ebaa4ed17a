"""What a worker or a build starts: it ends with them, is suspended with them, and sends nothing."""

import os
import sys

import pytest
from support.project import GATE, is_running, naps, wait_for

from perfsuite.errors import CaseError
from perfsuite.host import programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the group is ended")
# A session of its own, no variables, and a parent that has gone.
DAEMON = (
    "import os, subprocess; subprocess.run(['/bin/sh', '-c', 'sleep 600 & echo $! > tmp; "
    "mv tmp daemon'], start_new_session=True, env={'PATH': os.defpath})"
)


@pytest.mark.parametrize("ending", ["os.kill(os.getppid(), 9)", "os.abort()", "return int"])
def test_a_daemon_ends_with_its_worker(project, ending):
    naps(project, a=f"{DAEMON}; {ending}; time.sleep(600)")
    project.finish(project.start("perfsuite", "run"))
    pid = int((project.root / "daemon").read_text())
    wait_for(lambda: not is_running(pid), timeout=20)


def test_a_daemon_is_suspended_with_its_worker(project):
    naps(project, a=f"{DAEMON}; return int")
    test = """
        import pathlib, psutil, time

        def test_idle(engine, workload):
            engine.load(workload)
            daemon = psutil.Process(int(pathlib.Path("daemon").read_text()))
            assert any(time.sleep(0.05) or daemon.status() == "stopped" for _ in range(200))
        """
    project.write("test_idle.py", test)
    outcome = project.pytest()
    assert outcome.code == 0, outcome.output


def test_a_build_that_hangs_is_an_error(project):
    mark = project.root.parent / "pid"
    build = f"setsid sleep 600 & echo $! > {mark}; echo started; sleep 600"
    naps(project, a="return int", defaults=GATE + f"timeout = '2s'\nbuild = '{build}'\n")
    project.commit()
    outcome = project.perfsuite("compare", "main")
    assert outcome.code == 3
    complaints = ("no output for 2.00 s", "`timeout`", "started")
    assert all(text in outcome.only["reason"] for text in complaints)
    wait_for(lambda: not is_running(int(mark.read_text())), timeout=20)


def test_so_is_one_that_prints_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_SILENCES_IN_A_BUILD", 2)
    command = "while :; do echo busy; sleep 0.01; done"
    with pytest.raises(CaseError, match="the build timed out after 2 times"):
        programs.run_build(command, cwd=tmp_path, env=os.environ, doing="the build", timeout=1.5)


def test_a_build_that_keeps_printing_may_take_longer(project):
    keys = "timeout = '3s'\n"
    naps(project, a="return int", defaults=GATE + keys)
    project.commit()
    build = "--base-build=for n in 1 2 3 4 5 6 7 8; do echo $n; sleep 0.5; done"
    assert project.perfsuite("compare", "main", build, "--time-budget=1ms").only["launches"] == 1


def test_telemetry_is_off_unless_the_user_has_set_it(project, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    body = "import os; open('seen', 'w').write(os.getenv('ORT_DISABLE_TELEMETRY', '-') + os.getenv"
    naps(project, a=f"{body}('HF_HUB_DISABLE_TELEMETRY')); return int")
    project.perfsuite("run", env={"HF_HUB_DISABLE_TELEMETRY": "0"})
    assert (project.root / "seen").read_text() == "10"
