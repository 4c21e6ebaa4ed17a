"""docs/tutorial.md, as its reader would run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_its_commands_lead_to_a_red_gate_its_cause_and_a_waiver(project):
    page = (ROOT / "docs/tutorial.md").read_text()
    script = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env |= {"PERFSUITE": str(ROOT), "COLUMNS": "80"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    red, _, green = done.stdout.partition("red, with exit code 1")
    cause = re.search(r"search\.clean: search\.py:\d+; the diff touched this line", page)[0]
    assert cause in red.partition("went:\n")[2].partition("\n")[0]
    assert "-> difflib.get_close_matches" in red
    assert "1 accepted" in green
