"""The recipe for GitLab CI, as the docs give it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.project import naps

PAGE = Path(__file__).parents[2] / "docs/gitlab.md"


@pytest.mark.engines
def test_the_job_fails_a_slower_merge_request_and_leaves_its_report(project):
    job = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", PAGE.read_text())[1])["perfsuite"]
    naps(project, a="return nap(0.01)")
    project.write(".gitignore", ".perfsuite/")
    base = project.commit()
    project.edit("bench.py", "0.01", "0.04")
    project.commit()
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
        "PERFSUITE_CACHE_DIR": str(project.root / job["cache"]["paths"][0]),
    }
    script = ["sh", "-ec", "\n".join(job["script"][-2:])]
    done = subprocess.run(script, cwd=project.root, env=os.environ | variables, capture_output=True)
    assert (done.returncode, b"1 regressed" in done.stdout) == (1, True), done.stderr
    assert (project.root / job["artifacts"]["paths"][0]).is_file()
