"""One workload on one engine, inside a worker.

The worker's server drives this class. When perfsuite compares its own commits, the server comes
from one commit and this class from another, so its methods keep their names and signatures.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from perfsuite.cache import Cache, Emit
from perfsuite.errors import CaseError, suggest
from perfsuite.files import digest_files
from perfsuite.interface import Call, Context, Engine, Prepared, Runner, Tensors, Workload
from perfsuite.options import revive
from perfsuite.tensors import flatten, portable


class Job:
    def __init__(self, spec: Mapping[str, Any], emit: Emit) -> None:
        context = Context(Path(spec["root"]), Cache(Path(spec["cache_dir"]), emit), emit)
        self._engine: Engine[Any] = _create(spec["engine"], context)
        self._workload: Workload[Any] = _create(spec["workload"], context)
        self._runners: dict[str, Runner] = {}
        self._call: Call | None = None
        self._engine.start()

    @property
    def synchronize(self) -> Callable[[], None] | None:
        return self._engine.synchronize

    def probe(self) -> None:
        self._engine.probe()
        self._workload.probe()

    def prepare(self) -> Prepared:
        fetched = self._workload.prepare()
        components = self._workload.components(fetched)
        built = {name: self._engine.prepare(component) for name, component in components.items()}
        return {"workload": fetched, "engine": built} if fetched or any(built.values()) else {}

    def load(self, prepared: Prepared) -> Call:
        built = prepared.get("engine", {})
        for name, component in self._workload.components(prepared.get("workload", {})).items():
            self._runners[name] = self._engine.load(component, built.get(name, {}))
        self._call = self._workload.drive(self._runners)
        return self._call

    def items_per_call(self) -> int:
        return self._workload.items_per_call(self._runners)

    def inputs(self) -> dict[str, dict[str, Any]]:
        return {name: portable(tensor) for name, tensor in self._runner.inputs.items()}

    def outputs(self, inputs: Tensors) -> dict[str, dict[str, Any]]:
        """Make one call, with `inputs` in place of the seeded ones of the same name."""
        assert self._call is not None
        for name in inputs:
            if name not in self._runner.inputs:
                raise CaseError(f"there is no input {name!r}. {suggest(name, self._runner.inputs)}")
        call = self._runner.bind({**self._runner.inputs, **inputs}) if inputs else self._call
        result = call()
        if self.synchronize:
            self.synchronize()
        named = self._runner.named(result)
        return {name: portable(leaf) for name, leaf in flatten(named).items()}

    def details(self) -> dict[str, Any]:
        files = self._workload.model_files()
        return {"model_sha256": digest_files(files)} if files else {}

    def close(self) -> None:
        self._engine.close()

    @property
    def _runner(self) -> Runner:
        (runner,) = self._runners.values()
        return runner


def _create(part: Mapping[str, Any], context: Context) -> Any:
    try:
        kind = pkgutil.resolve_name(part["target"])
    except (ImportError, AttributeError) as error:
        raise CaseError(f"{part['target']} cannot be imported by the worker: {error}") from error
    return kind(revive(kind.options_type, part["options"]), context)
