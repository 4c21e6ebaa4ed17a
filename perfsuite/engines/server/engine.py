"""Starts a server for each launch, and times its answers as a client sees them."""

import shutil
from dataclasses import dataclass, field
from typing import Annotated, Any

from perfsuite.engines.server.completion import Completion
from perfsuite.engines.server.service import LoadedService
from perfsuite.sdk import (
    JOB,
    UNDER_TEST,
    Call,
    CaseError,
    Command,
    Component,
    Doc,
    Duration,
    Engine,
    EngineOptions,
    EngineUnavailableError,
    GenerationComponent,
    LoadedComponent,
    Names,
    Prepared,
    ServerProcess,
    Tensors,
    Traits,
    import_library,
    one_of,
)
from perfsuite.sdk.components import ServiceComponent
from perfsuite.sdk.options import JsonValue

# They make the job, and the same one on both sides.
_OWN_FIELDS = ("prompt", "max_tokens", "stream", "temperature")

_READY_PATHS = ("/health", "/v1/models")
# The fewest bytes for each weight that a precision takes.
_BYTES_OF_A_WEIGHT = {"float32": 3.5, "float16": 1.75, "int8": 1.0, "int4": 0}


@dataclass(frozen=True, kw_only=True)
class ServerOptions(EngineOptions):
    command: Annotated[Command, UNDER_TEST, Doc("Starts the server, on 127.0.0.1 and {port}.")]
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
        gpu = "any" if self.device == "gpu" else None
        return Traits(gpu=gpu, may_stream=True, is_concurrent=True, is_dynamic=True)


class LoadedServer(LoadedComponent):
    def __init__(self, server: ServerProcess, model: str, options: ServerOptions) -> None:
        self._server, self._model, self._options = server, model, options

    def bind(self, inputs: Tensors) -> Call:
        prompts = [a + b for a, b in zip(inputs["prompts"], inputs["begun"], strict=True)]
        count = inputs["new_tokens"]
        body = {
            "model": self._model,
            "prompt": prompts if len(prompts) > 1 else prompts[0],
            "max_tokens": count,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            # Neither is OpenAI's. Between them, servers know one.
            "ignore_eos": True,
            "min_tokens": count,
            **({"logprobs": 1} if inputs["is_checked"] else {}),  # with which some tell the ids
            **self._options.request,
        }
        body = {key: value for key, value in body.items() if key not in self._options.omit}
        request = self._server.client.build_request("POST", "/v1/completions", json=body)
        return lambda: self._complete(request, Completion(prompts, count))

    def named(self, result: Any) -> Any:
        return result.named()

    def _complete(self, request: Any, completion: Completion) -> Completion:
        import httpx2

        with self._server.reply_to(request) as response:
            completion.read(each.data for each in httpx2.EventSource(response) if each.data)
        return completion


class ServerEngine(Engine[ServerOptions]):
    options_type = ServerOptions
    accepts = frozenset({"completion", "service"})

    _server: ServerProcess | None = None

    def start(self) -> None:
        import_library("httpx2", extra="server")

    def probe(self) -> None:
        program = self.options.command[0]
        if not shutil.which(self.context.root / program if "/" in program else program):
            raise EngineUnavailableError(f"there is no program {program!r}")

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        options, advice = self.options, "If it needs longer, raise the engine's `startup`."
        command = self.context.own_command(options.command)
        self._server = ServerProcess(command, self.context.root, threads=options.threads)
        if isinstance(component, ServiceComponent):
            paths, is_named = [component.ready or _READY_PATHS[0]], bool(component.ready)
            self._server.await_ready(paths, options.startup, advice=advice, must_succeed=is_named)
            return LoadedService(self._server)
        assert isinstance(component, GenerationComponent)
        _, listed = self._server.await_ready(_READY_PATHS, options.startup, advice=advice)
        model = _first_model(listed)
        facts = model.get("meta") or {}
        room = model.get("max_model_len") or facts.get("n_ctx")
        if room and component.longest > room:
            raise CaseError(
                f"a prompt and its answer have {component.longest:,} tokens, which is past the "
                f"server's context of {room:,}"
            )
        loaded = LoadedServer(self._server, model.get("id", component.name_or_path), self.options)
        loaded.precision = self.details["precision"] = self.options.precision or _precision(facts)
        return loaded

    def close(self) -> None:
        if self._server:
            self._server.close()


def _first_model(reply: Any) -> dict[str, Any]:
    try:
        return dict(reply.json()["data"][0])
    except (LookupError, TypeError, ValueError):
        return {}  # it need not list any


def _precision(facts: dict[str, Any]) -> str:
    """llama-server tells its model's bytes and its number of weights."""
    if not (facts.get("size") and facts.get("n_params")):
        return "float32"
    each = facts["size"] / facts["n_params"]
    return next(name for name, fewest in _BYTES_OF_A_WEIGHT.items() if each >= fewest)
