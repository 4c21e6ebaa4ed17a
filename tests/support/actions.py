"""Runs the shell steps of a workflow or an action, as a hosted runner would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.project import Outcome


class Runner:
    """`values` has what GitHub's expressions come to. Steps that use an action are passed by."""

    def __init__(self, folder, values, event="pull_request"):
        self.workspace, self.temp = folder / "workspace", folder / "temp"
        self.summary = folder / "summary.md"
        self.temp.mkdir(parents=True)
        self.values = {"runner.temp": str(self.temp), "github.token": "t0ken", **values}
        self.env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        own = str(Path(sys.executable).parent)
        self.env["PATH"] = os.pathsep.join(
            p for p in self.env["PATH"].split(os.pathsep) if p != own
        )
        self.env |= {
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_SERVER_URL": "https://git.invalid",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_OUTPUT": str(folder / "output"),
        }

    def run(self, steps, *, folder=".", env=None):
        """After a step that fails, only those with `!cancelled()` run."""
        code, output = 0, ""
        for step in steps:
            if "run" not in step or (code and "!cancelled()" not in step.get("if", "")):
                continue
            events = re.findall(r"github.event_name == '(\w+)'", step.get("if", ""))
            if events and self.env["GITHUB_EVENT_NAME"] not in events:
                continue
            (outputs := Path(self.env["GITHUB_OUTPUT"])).write_text("")
            assert "${{" not in step["run"], "an expression in a script is code"
            own = {k: self._expand(v) for k, v in {**(env or {}), **step.get("env", {})}.items()}
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=self.workspace / step.get("working-directory", folder),
                env=self.env | own,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            code, output = code or done.returncode, output + done.stdout
            for name, value in re.findall(r"(?m)^(\w+)=(.*)", outputs.read_text()):
                self.values[f"steps.{step['id']}.outputs.{name}"] = value
        return Outcome(code, output)

    def _expand(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: self.values[found[1]], str(text))
