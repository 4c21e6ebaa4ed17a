"""Runs of a built engine on given inputs: a whole timed one, or one query for its outputs."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.engines.trtexec import program
from perfsuite.engines.trtexec.arguments import anchored, entries, flag_of, listing, without
from perfsuite.engines.trtexec.bindings import (
    Binding,
    read_bindings,
    read_exported,
    read_raw,
    write_raw,
)
from perfsuite.engines.trtexec.commands import under_nsys
from perfsuite.engines.trtexec.keeping import Keeper
from perfsuite.errors import CaseError

# Each input's array, and the type in which the engine takes it.
Feed = Mapping[str, tuple[Any, str]]

_ONE_QUERY = {"--warmUp": 0, "--duration": 0, "--iterations": 1}
_DUMP = "--dumpRawBindingsToFile"


@dataclass(frozen=True)
class Queries:
    command: list[str]  # of the timed run
    root: Path
    keeper: Keeper
    can_dump: bool

    @property
    def users_files(self) -> dict[str, Path]:
        named = entries(self.command, "--loadInputs")
        return {name: self.root / file for name, file in named.items()}

    def timed(self, feed: Feed, more: list[str], *, report: Path | None = None) -> str:
        with self._fed(feed) as (_, command):
            command = [*without(command, list(map(flag_of, more))), *more]
            with self.keeper.log("timing") as listen:
                return program.run(
                    under_nsys(command, report) if report else command, self.root, listen
                )

    def bindings(self) -> tuple[list[Binding], str]:
        """With the log that told of them. Their files are gone."""
        with self._one_query({}, []) as (folder, log):
            return read_bindings(log, folder), log

    def outputs(self, feed: Feed, as_text: list[str]) -> dict[str, Any]:
        """Exact, except those that are named as having no plain file."""
        more = ["--exportOutput=outputs.json"] if as_text else []
        with self._one_query(feed, more) as (folder, log):
            outputs = [each for each in read_bindings(log, folder) if not each.is_input]
            arrays = {
                each.name: read_raw(each.file, each.dtype, each.shape or ())
                for each in outputs
                if each.file and each.dtype
            }
            if as_text:
                dtypes = {each.name: each.dtype for each in outputs if each.name in as_text}
                arrays |= read_exported((folder / "outputs.json").read_text("utf-8"), dtypes)
        if missing := [each.name for each in outputs if each.name not in arrays]:
            raise CaseError(f"trtexec did not write the output {missing[0]!r}")
        return {each.name: arrays[each.name] for each in outputs}

    @contextmanager
    def _one_query(self, feed: Feed, more: list[str]) -> Iterator[tuple[Path, str]]:
        """It runs in a folder of its own, as the dump goes to the current one."""
        with self._fed(feed) as (folder, command), self.keeper.log("query") as listen:
            command = anchored(without(command, [*_ONE_QUERY, _DUMP, "--exportOutput"]), self.root)
            command += [f"{flag}={value}" for flag, value in _ONE_QUERY.items()]
            yield folder, program.run(command + [_DUMP] * self.can_dump + more, folder, listen)

    @contextmanager
    def _fed(self, feed: Feed) -> Iterator[tuple[Path, list[str]]]:
        with tempfile.TemporaryDirectory() as scratch:
            files = self.users_files
            for index, (name, (array, dtype)) in enumerate(feed.items()):
                files[name] = Path(scratch, f"input-{index}.bin")
                write_raw(files[name], array, dtype)
            command = without(self.command, ["--loadInputs"]) + listing("--loadInputs", files)
            yield Path(scratch), command
