"""Keeps compiled code for the modules that have none, outside the user's tree.

A fresh checkout has no bytecode, and a working tree often has. Left so, one side would compile in
every launch, and start more slowly and with more memory than the other.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash
from pathlib import Path
from time import perf_counter
from typing import Any


class Bytecode:
    """Stands between the import system and the compiler, which it reaches only without a .pyc."""

    def __init__(self, folder: str) -> None:
        """Start at once. All the workers of a run share the `folder`."""
        self.seconds_compiled = 0.0
        self._folder, compile_ = Path(folder), SourceFileLoader.source_to_code

        def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **named: Any) -> Any:
            if type(loader) is not SourceFileLoader or type(data) is not bytes or named:
                return compile_(loader, data, path, *more, **named)
            # The hash depends on the version of Python too.
            key = source_hash(b"%d %b %b" % (sys.flags.optimize, os.fsencode(path), data))
            with contextlib.suppress(OSError):
                return marshal.loads((self._folder / key.hex()).read_bytes())
            start = perf_counter()
            code = compile_(loader, data, path, *more)
            self._keep(key.hex(), marshal.dumps(code))
            self.seconds_compiled += perf_counter() - start
            return code

        SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]

    def _keep(self, name: str, code: bytes) -> None:
        unfinished = self._folder / f"{name}.{os.urandom(4).hex()}"
        with contextlib.suppress(OSError):  # It is then compiled again.
            unfinished.write_bytes(code)
            unfinished.replace(self._folder / name)
