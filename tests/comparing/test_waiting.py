"""What shortens the wait for a verdict, and what a terminal shows meanwhile."""

import contextlib
import os
import pty
import re
import subprocess
import sys

from support.project import naps, verdicts, waiver


def three_cases(project):
    naps(project, first="return nap(0.02)", second="return nap(0.021)", third="return nap(0.022)")
    project.commit()


def test_fail_fast_ends_at_the_first_regression_and_can_be_resumed(scripted):
    three_cases(scripted)
    scripted.edit("bench.py", "nap(0.021)", "nap(0.063)")
    outcome = scripted.perfsuite("compare", "main", "--fail-fast")
    assert (outcome.code, verdicts(outcome)) == (1, {"second": "regressed"})
    assert "--fail-fast ended it at second-plain, with 2 of 3 undecided" in outcome.output
    assert not outcome.document["complete"]
    outcome = scripted.perfsuite("compare", "main", "--resume")
    assert (outcome.code, len(outcome.cases), outcome.document["complete"]) == (1, 3, True)


def test_fail_fast_goes_on_past_what_is_accepted(scripted):
    three_cases(scripted)
    scripted.edit("bench.py", "nap(0.021)", "nap(0.063)")
    scripted.append("perfsuite.toml", waiver("second-plain", up_to="300%"))
    outcome = scripted.perfsuite("compare", "main", "--fail-fast")
    assert (outcome.code, len(outcome.cases), outcome.document["complete"]) == (0, 3, True)


def test_a_terminal_gets_one_live_table_and_then_its_cursor_back(project):
    naps(project, slower="return nap(0.01)")
    project.commit()
    project.edit("bench.py", "nap(0.01)", "nap(0.04)")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "perfsuite", "compare", "main"]
    variables = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}
    with subprocess.Popen(
        command, cwd=project.root, env=variables, stdout=subprocess.PIPE, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
        report = process.stdout.read().decode()
    assert re.search(rb"slower-plain +3 +latency +[\d.]+x .* to .*:.*\|.*:.*o", shown)
    assert b"1 of 1 cases open" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
    assert (process.returncode, "regressed" in report, "\x1b" in report) == (1, True, False)
