"""The keys of a `server` engine."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from typing import Annotated

from perfsuite.sdk import JOB, UNDER_TEST, Doc, Duration, EngineOptions, Names, Traits, one_of
from perfsuite.sdk.options import JsonValue, Parse, SettingText

# They make the job, and the same one on both sides.
_OWN_FIELDS = ("prompt", "max_tokens", "stream", "temperature")

_WORDS = Parse(
    lambda value: shlex.split(value) if isinstance(value, str) else value,
    lambda schema: {"anyOf": [schema, {"type": "string"}]},
)


@dataclass(frozen=True, kw_only=True)
class ServerOptions(EngineOptions):
    command: Annotated[
        list[SettingText], UNDER_TEST, _WORDS, Doc("Starts the server, on 127.0.0.1 and {port}.")
    ]
    startup: Annotated[Duration, JOB, Doc("How long it may take to get ready.")] = 300.0
    device: Annotated[
        str, UNDER_TEST, one_of("cpu", "gpu", cuda="gpu"), Doc("Where the server computes.")
    ] = "cpu"
    precision: Annotated[
        Annotated[str, one_of("float32", "float16", "bfloat16", "int8", "int4")] | None,
        UNDER_TEST,
        Doc("For checking its text. The default is what llama-server tells, or else float32."),
    ] = None
    request: Annotated[dict[str, JsonValue], UNDER_TEST, Doc("More fields for every request.")] = (
        field(default_factory=dict)
    )
    omit: Annotated[Names, UNDER_TEST, Doc("Fields of ours that this server refuses.")] = field(
        default_factory=list
    )

    def __post_init__(self) -> None:
        if not any("{port}" in word for word in self.command):
            raise ValueError('`command` must pass on the port, as in "--port", "{port}".')
        for name in {*self.request, *self.omit} & {*_OWN_FIELDS}:
            raise ValueError(f"the workload sets the request's {name!r}.")

    def traits(self) -> Traits:
        """The memory that a worker keeps for each call would be the client's."""
        gpu = "any" if self.device == "gpu" else None
        return Traits(gpu=gpu, lacks=("memory_growth",), is_concurrent=True, is_dynamic=True)
