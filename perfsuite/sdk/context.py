"""Every engine, workload and probe is given a Context."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache, Emit
from perfsuite.base.paths import is_environment

# A preparing worker hands this JSON to the measuring ones. It is empty if nothing had to be done.
Prepared = dict[str, Any]


@dataclass(frozen=True)
class Context:
    root: Path  # the matrix file's folder in this side's checkout
    cache: Cache
    emit: Emit
    profiling: bool = False  # for libraries that must be told before the load
    scratch: Path = Path()  # a folder that is deleted when the worker has ended
    # Only in a comparison: the top of this side's files, and of the user's own.
    checkout: Path | None = None
    working_tree: Path | None = None
    # The ways of asking that this engine, or the one that it is compared with, does not take.
    # An engine adds its own as it loads. Both are then loaded with them all.
    refused: set[str] = field(default_factory=set)

    def require_program(self, words: Sequence[str], error: type[Exception]) -> None:
        """Raise that `error` unless this side has the command's program."""
        import shutil

        program = self.own_command(words)[0]
        if not shutil.which(self.root / program if "/" in program else program):
            raise error(f"there is no program {words[0]!r}")

    def own_command(self, words: Sequence[str]) -> list[str]:
        """Turn paths into the working tree to this side's checkout, or both would run the same.

        A checkout lacks the virtual environments of the working tree, so those stay the user's.
        """
        checkout, users = self.checkout, self.working_tree
        if not (checkout and users and self.root.is_relative_to(checkout)):
            return list(words)

        def moved(match: re.Match[str]) -> str:
            rest = Path(match[1].lstrip("/"))
            is_shared = any(is_environment(users / each) for each in (rest, *rest.parents)[:-1])
            return (
                match[0]
                if is_shared and not (checkout / rest).exists()
                else f"{checkout}{match[1]}"
            )

        program, *arguments = words
        if "/" in program:
            program = os.path.normpath(users / self.root.relative_to(checkout) / program)
        within = re.compile(rf"{re.escape(str(users))}(/[^\s'\"]*|(?![\w.-]))")
        return [within.sub(moved, word) for word in (program, *arguments)]
