"""onnxruntime-genai on the CPU, with the model that its own builder makes."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base.libraries import library_stamp
from perfsuite.base.variables import default_threads
from perfsuite.sdk import (
    UNDER_TEST,
    Call,
    CaseError,
    Component,
    Doc,
    Engine,
    EngineOptions,
    EngineUnavailableError,
    GenerationComponent,
    LoadedComponent,
    Prepared,
    ProgramError,
    Tensors,
    Traits,
    import_library,
    one_of,
    tokens_arrived,
)
from perfsuite.sdk.components import LIKELIEST, token_key
from perfsuite.sdk.options import SettingText

_LIBRARY, _EXTRA = "onnxruntime_genai", "onnxruntime-genai"
_FOR_THE_BUILDER = ("torch", "transformers", "onnx_ir")
_NO_TOKEN = -1
_PRECISIONS = {"float32": "fp32", "int4": "int4"}


@dataclass(frozen=True, kw_only=True)
class GenAiOptions(EngineOptions):
    precision: Annotated[
        str, UNDER_TEST, one_of(*_PRECISIONS, fp32="float32", f32="float32"), Doc("Of the weights.")
    ] = "float32"
    builder_options: Annotated[
        dict[str, SettingText], UNDER_TEST, Doc("The builder's --extra_options.")
    ] = field(default_factory=dict)

    def traits(self) -> Traits:
        return Traits(is_dynamic=True)  # It holds the GIL, so its callers would take turns.


class LoadedGenAi(LoadedComponent):
    def __init__(self, library: Any, model: Any, search: dict[str, Any]) -> None:
        self._library, self._model, self._search = library, model, search

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        rows = zip(inputs["prompts"], inputs["begun"], strict=True)
        given, count = np.array([a + b for a, b in rows], "int32"), inputs["new_tokens"]
        batch, start = given.shape
        search = self._library.GeneratorParams(self._model)
        search.set_search_options(
            do_sample=False,
            num_beams=1,
            batch_size=batch,
            min_length=start + count,
            max_length=start + count,
            **self._search,
        )

        def generate() -> Any:
            generator, steps = self._library.Generator(self._model, search), []
            generator.append_tokens(given)
            while not generator.is_done():
                if inputs["is_checked"]:
                    steps.append(list(map(_likeliest, generator.get_logits()[:, -1])))
                generator.generate_next_token()
                tokens_arrived()
            tokens = [generator.get_sequence(row)[start:].tolist() for row in range(batch)]
            if len(tokens[0]) != count:
                raise CaseError(f"onnxruntime-genai gave {len(tokens[0])} tokens, not {count}")
            by_row = {"likeliest": list(map(list, zip(*steps, strict=True)))} if steps else {}
            return {"tokens": tokens, **by_row}

        return generate


def _likeliest(logits: Any) -> dict[str, float]:
    import numpy as np

    logs = logits.astype("float64") - np.logaddexp.reduce(logits.astype("float64"))
    return {token_key(int(token)): float(logs[token]) for token in np.argsort(-logs)[:LIKELIEST]}


class GenAiEngine(Engine[GenAiOptions]):
    options_type = GenAiOptions
    accepts = frozenset({"generation"})

    def start(self) -> None:
        # Some of its releases heed only this switch for part of their telemetry.
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            os.environ["CI"] = "true"
        self._library = import_library(_LIBRARY, extra=_EXTRA)

    def probe(self) -> None:
        for name in _FOR_THE_BUILDER:
            if find_spec(name) is None:
                raise EngineUnavailableError(
                    f"its model builder needs {name}. Install perfsuite's {_EXTRA!r} extra."
                )

    def prepare(self, component: Component) -> Prepared:
        assert isinstance(component, GenerationComponent)
        if component.is_encoder_decoder:
            raise CaseError("onnxruntime-genai's builder takes only decoder-only language models")
        key = {
            "model": component.identity(),
            "options": [self.options.precision, self.options.builder_options],
            "libraries": [
                library_stamp(each) for each in (_LIBRARY, "onnxruntime", "transformers")
            ],
        }
        built = self.context.cache.fetch("genai", key, lambda into: self._build(component, into))
        return {"folder": str(built)}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        config = self._library.Config(prepared["folder"])
        if threads := self.options.threads or default_threads():
            session = {"session_options": {"intra_op_num_threads": threads}}
            config.overlay(json.dumps({"model": {"decoder": session}}))
        # It would skip a prompt's tokens that equal the padding, which is often the end of a turn.
        config.overlay(json.dumps({"model": {"pad_token_id": _NO_TOKEN}}))
        part = LoadedGenAi(self._library, self._library.Model(config), self._search(component))
        part.precision = self.options.precision
        part.rounding = json.dumps([_LIBRARY, self.options.builder_options], sort_keys=True)
        return part

    def _search(self, component: Component) -> dict[str, Any]:
        """Give the keys of the model's generation config that the builder leaves out."""
        assert isinstance(component, GenerationComponent)
        config = component.generation_config
        if config.get("no_repeat_ngram_size"):
            self.context.emit("note", "onnxruntime-genai does not apply `no_repeat_ngram_size`")
        return {"repetition_penalty": float(config.get("repetition_penalty") or 1)}

    def _build(self, component: GenerationComponent, into: Path) -> None:
        self.probe()
        self.context.emit("progress", f"building {component.name_or_path} for onnxruntime-genai")
        extra = {"hf_token": "false", "hf_remote": "false", **self.options.builder_options}
        with tempfile.TemporaryDirectory(dir=into) as scratch:
            command = [
                *(sys.executable, "-m", f"{_LIBRARY}.models.builder", "-e", "cpu"),
                *("-i", str(component.folder), "-o", str(into), "-c", scratch),
                *("-p", _PRECISIONS[self.options.precision], "--extra_options"),
                *(f"{key}={value}" for key, value in extra.items()),
            ]
            status = subprocess.call(command, env={**os.environ, "TQDM_DISABLE": "1"})
        if status:
            raise ProgramError(f"onnxruntime-genai cannot build {component.name_or_path}")
