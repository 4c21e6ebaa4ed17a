"""Starts a server for each launch, and times its answers as a client sees them."""

import os
import time
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from perfsuite.engines.server.generation import NOT_ABOUT_THE_REQUEST, LoadedServer
from perfsuite.engines.server.options import ServerOptions
from perfsuite.engines.server.served_model import (
    ServedModel,
    models_in,
    served_model,
    with_ollamas_facts,
)
from perfsuite.engines.server.service import LoadedService
from perfsuite.sdk import (
    CaseError,
    Component,
    Engine,
    EngineUnavailableError,
    GenerationComponent,
    LoadedComponent,
    Prepared,
    Profiler,
    ProgramError,
    ServerProcess,
    import_library,
)
from perfsuite.sdk.components import ServiceComponent
from perfsuite.sdk.python_profiler import ChildProfiler, sample_children
from perfsuite.sdk.server import RefusedError

_HEALTH, _MODELS = "/health", "/v1/models"
_IF_SLOW = "If it needs longer, raise the engine's `startup`."
_KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY", "OPENAI_API_KEY")
_STILL_LOADING, _NOT_IMPLEMENTED = 503, 501
_RETRY_SECONDS = 0.1
# Each is set unless the user has set it.
_FOR_STEADY_FIGURES = {
    # Every prompt of ours is new, so this cache would only grow, and its copying would be timed.
    "LLAMA_ARG_CACHE_RAM": "0",
    # Ollama would unload the model while the other side has its turn.
    "OLLAMA_KEEP_ALIVE": "-1",
}


class ServerEngine(Engine[ServerOptions]):
    options_type = ServerOptions
    accepts = frozenset({"completion", "service"})

    _server: ServerProcess | None = None

    def start(self) -> None:
        import_library("httpx2", extra="server")

    def probe(self) -> None:
        self.context.require_program(self.options.command, EngineUnavailableError)

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        if isinstance(component, ServiceComponent):
            server, is_named = self._start({}), bool(component.ready)
            paths, seconds = [component.ready or _HEALTH], self.options.startup
            server.await_ready(paths, seconds, advice=_IF_SLOW, must_succeed=is_named)
            return LoadedService(server)
        assert isinstance(component, GenerationComponent)
        for name, value in _FOR_STEADY_FIGURES.items():
            os.environ.setdefault(name, value)
        loaded, model = self._await_answer(self._start(self._authorization()), component)
        self.context.refused.update(loaded.dialect.refused)
        told = model.precision or self._default_precision(component)
        loaded.precision, loaded.rounding = told, str(model.size or "")
        self.details["precision"] = self.options.precision or told
        return loaded

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return ChildProfiler(self.context.root)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _start(self, headers: dict[str, str]) -> ServerProcess:
        options, command = self.options, self.context.own_command(self.options.command)
        if self.context.profiling:
            sample_children(self.context.scratch)
        if options.device == "cpu":  # llama.cpp and Ollama may also reach a GPU through Vulkan.
            os.environ["GGML_VK_VISIBLE_DEVICES"] = ""
        headers = headers | {name.lower(): value for name, value in options.headers.items()}
        self._server = ServerProcess(
            command, self.context.root, threads=options.threads, headers=headers
        )
        return self._server

    def _authorization(self) -> dict[str, str]:
        words = [part for word in self.options.command for part in word.split("=", 1)]
        given = (value for flag, value in pairwise(words) if flag == "--api-key")
        key = next(filter(None, [*given, *map(os.environ.get, _KEY_VARIABLES)]), None)
        # llama-server takes a list of keys.
        return {"authorization": f"Bearer {key.split(',')[0].strip()}"} if key else {}

    def _await_answer(
        self, server: ServerProcess, component: GenerationComponent
    ) -> tuple[LoadedServer, ServedModel]:
        """A server is ready once it has answered. Some listen long before they have a model."""
        seconds, has_answered = self.options.startup, False
        deadline = time.monotonic() + seconds
        while True:
            health, listing = server.await_ready([_HEALTH, _MODELS], seconds, advice=_IF_SLOW)
            listed = models_in(listing)
            is_ailing = health.is_server_error and health.status_code != _NOT_IMPLEMENTED
            may_be_loading = (is_ailing or listed == []) and not has_answered
            model = self._model(server, listed or [], component)
            loaded = LoadedServer(server, component, model.name, self.options, self.details)
            try:
                with server.answering_within(max(_RETRY_SECONDS, deadline - time.monotonic())):
                    loaded.find_dialect(self.context.refused)
            except TimeoutError:
                raise ProgramError(f"the server listens, but does not answer. {_IF_SLOW}") from None
            except RefusedError as error:
                if error.status in NOT_ABOUT_THE_REQUEST and error.status != _STILL_LOADING:
                    raise ProgramError(
                        f"{error}\n  Put its key in OPENAI_API_KEY, or in the engine's `headers`."
                    ) from error
                if not (may_be_loading or error.status == _STILL_LOADING):
                    raise
                if (seconds := deadline - time.monotonic()) < 2 * _RETRY_SECONDS:
                    raise ProgramError(
                        f"the server was not ready. {_IF_SLOW}\n  {error}"
                    ) from error
                time.sleep(_RETRY_SECONDS)
                continue
            # What it refused while it was loading says nothing of what it takes.
            if not may_be_loading:
                return loaded, model
            has_answered = True

    def _model(
        self, server: ServerProcess, listed: list[dict[str, object]], component: GenerationComponent
    ) -> ServedModel:
        options, own = self.options, component.name_or_path
        model = served_model(listed, options.request.get("model"), [own, *options.command], own)
        if model.context and component.longest > model.context:
            raise CaseError(
                f"a prompt and its answer have {component.longest:,} tokens, which is past the "
                f"server's context of {model.context:,}"
            )
        if listed and not model.precision:
            tags = models_in(server.client.get("/api/tags"), "models")
            return with_ollamas_facts(model, tags or [])
        return model

    def _default_precision(self, component: GenerationComponent) -> str:
        """Servers keep the model's own type, but vLLM and SGLang halve float32 ones."""
        config = component.generation_config
        stored = config.get("dtype") or config.get("torch_dtype")
        return "float16" if stored == "float32" else stored or "float32"
