"""cProfile. A function's time includes the built-ins that it calls, as it is what one can edit."""

from __future__ import annotations

import cProfile
import re
from pathlib import Path
from types import CodeType

from perfsuite.sdk import Call
from perfsuite.sdk.profiler import Node, Profiler


class PythonProfiler(Profiler):
    def profile(self, call: Call) -> None:
        profile = cProfile.Profile()
        profile.runcall(lambda: call())  # so that a built-in has a caller too
        for entry in profile.getstats():
            if isinstance(entry.code, CodeType):
                self.add(Node("", _name(entry.code), "Python"), entry.inlinetime)
                for callee in entry.calls or ():
                    if isinstance(callee.code, str):
                        op = re.sub(r"^<(built-in )?method |>$|'| of .*", "", callee.code)
                        self.add(Node("", _name(entry.code), op), callee.inlinetime)


def _name(code: CodeType) -> str:
    """With no folder or line, which differ between the sides."""
    file = Path(code.co_filename)
    module = file.parent.name if file.stem == "__init__" else file.stem
    return f"{module}.{getattr(code, 'co_qualname', code.co_name)}".replace(".<locals>", "")
