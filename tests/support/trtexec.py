"""Puts the stand-in for trtexec into a project."""

import json
import sys
from pathlib import Path

SUPPORT = Path(__file__).parent


def install(project, monkeypatch):
    """As bin/trtexec, in version 10.16. A comparison's sides each have their own copy."""
    start = f"#!{sys.executable}\nimport sys; sys.path.append({str(SUPPORT.parent)!r})\n"
    project.write("bin/trtexec", start + (SUPPORT / "fake_trtexec.py").read_text()).chmod(0o755)
    monkeypatch.setenv("FAKE_TRTEXEC", "101601")
    monkeypatch.setenv("FAKE_CALLS", str(project.root.parent / "calls"))


def calls(project, having=""):
    """The arguments of each run that had a flag."""
    file = project.root.parent / "calls"
    runs = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [run for run in runs if any(each.startswith(having) for each in run)]
