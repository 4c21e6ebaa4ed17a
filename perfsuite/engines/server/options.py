"""The keys of a `server` engine."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from perfsuite.sdk import JOB, UNDER_TEST, Command, Doc, Duration, Names, Traits, one_of
from perfsuite.sdk.options import LIMIT, JsonValue, OwnDeviceOptions, SettingText

# They make the job, and the same one on both sides.
_OWN_FIELDS = ("prompt", "messages", "max_tokens", "stream", "temperature")


@dataclass(frozen=True, kw_only=True)
class ServerOptions(OwnDeviceOptions):
    command: Annotated[Command, UNDER_TEST, Doc("Starts the server, on 127.0.0.1 and {port}.")]
    startup: Annotated[Duration, JOB, Doc("How long it may take to get ready.")] = 300.0
    precision: Annotated[
        Annotated[str, one_of("float32", "float16", "bfloat16", "int8", "int4")] | None,
        LIMIT,
        Doc("For checking its text. The default is what the server or the model's config tells."),
    ] = None
    headers: Annotated[dict[str, SettingText], UNDER_TEST, Doc("For every request.")] = field(
        default_factory=dict
    )
    request: Annotated[dict[str, JsonValue], UNDER_TEST, Doc("More fields for every request.")] = (
        field(default_factory=dict)
    )
    omit: Annotated[Names, UNDER_TEST, Doc("Fields of ours that are never to be sent.")] = field(
        default_factory=list
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not any("{port}" in word for word in self.command):
            raise ValueError(
                '`command` must pass on the port, as in "--port {port}", or in '
                '"env OLLAMA_HOST=127.0.0.1:{port} ollama serve".'
            )
        for name in {*self.request, *self.omit} & {*_OWN_FIELDS}:
            raise ValueError(f"the workload sets the request's {name!r}.")

    def traits(self) -> Traits:
        return replace(super().traits(), precision=self.precision, is_a_client=True)
