"""A language model answers prompts, greedily and with a fixed number of tokens."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_files
from perfsuite.base.tensors import Leaves, portable
from perfsuite.errors import suggest
from perfsuite.sdk import (
    Call,
    CaseError,
    Component,
    GenerationComponent,
    Prepared,
    Tensors,
    Workload,
    import_library,
)
from perfsuite.workloads import hub
from perfsuite.workloads.generation import files
from perfsuite.workloads.generation.answers import Answer, follow, spelled
from perfsuite.workloads.generation.options import GenerationOptions
from perfsuite.workloads.generation.prompts import Prompts, Tokens


class GenerationWorkload(Workload[GenerationOptions]):
    options_type = GenerationOptions
    provides = ("generation", "completion")
    streams = True
    varies = True

    def probe(self) -> None:
        import_library("tokenizers", extra="server", error=CaseError)
        model, revision = self.options.model, self.options.revision
        if not (
            hub.local_folder(model, self.context)
            or hub.cached_folder(model, revision, "config.json")
        ):
            self.context.emit("note", f"{model} is not cached: the first run needs the Hub")

    def prepare(self) -> Prepared:
        options, context = self.options, self.context
        folder = files.without_weights(options, context)
        tokenizer = files.tokenizer_file(folder, context)
        prompts = Prompts.of(options, files.load_tokenizer(tokenizer))
        self._require_room(prompts.longest, files.read_config(folder))
        if self.form == "generation":
            folder = hub.fetch(options.model, options.revision, context)
            if not hub.weight_files(folder):
                raise CaseError(f"{folder} has no weights, as save_pretrained writes them")
        paths = {"folder": str(folder), "tokenizer": str(tokenizer)}
        return paths | {"prompts": dataclasses.asdict(prompts)}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._folder, self._tokenizer = Path(prepared["folder"]), Path(prepared["tokenizer"])
        self._prompts = Prompts(**prepared["prompts"])
        self._has_encoder = bool(files.read_config(self._folder).get("is_encoder_decoder"))
        component = GenerationComponent(
            folder=self._folder,
            name_or_path=self.options.model,
            identity=lambda: digest_files([*self.model_files(), self._tokenizer]),
            is_encoder_decoder=self._has_encoder,
            longest=self._prompts.longest + self.options.new_tokens,
            sample=self._request(self._batch(0)),
        )
        return {"model": component}

    def drive(self) -> Call:
        return self.nth_call(0)

    def nth_call(self, number: int) -> Call:
        return self._only.bind(self._request(self._batch(number)))

    def named(self, result: Any) -> Any:
        return None  # tokens hold no NaN to look for

    def inputs(self) -> Tensors:
        import numpy as np

        return {"prompts": np.array(self._batch(0))}

    def leaves(self, inputs: Tensors) -> Leaves:
        import numpy as np

        for name in inputs.keys() - {"prompts"}:
            raise CaseError(f"there is no input {name!r}. {suggest(name, ['prompts'])}")
        prompts = np.atleast_2d(inputs["prompts"]).tolist() if inputs else self._batch(0)
        request = self._request(prompts) | {"is_checked": True}
        answers = self._answers(request, files.load_tokenizer(self._tokenizer))
        ids = [each.ids for each in answers] if all(each.ids for each in answers) else None
        text = {
            "value": ["".join(each.pieces) for each in answers],
            "pieces": [each.pieces for each in answers],
            "ids": ids,
            "precision": self._only.precision,
        }
        return {"text": text} | ({"tokens": portable(np.array(ids))} if ids else {})

    def follow(self, tokens: list[Tokens]) -> list[list[bool]]:
        prompts, tokenizer = self._batch(0), files.load_tokenizer(self._tokenizer)

        def answer(begun: list[Tokens], count: int) -> list[Answer]:
            more = {"begun": begun, "new_tokens": count, "is_checked": True}
            return self._answers(self._request(prompts) | more, tokenizer)

        return follow(self._spelled(tokens, self._request(prompts), tokenizer), answer)

    def items_per_call(self) -> int:
        return self.options.batch_size

    def calls_per_cycle(self) -> int:
        return max(1, math.ceil(len(self.options.prompts) / self.options.batch_size))

    def model_files(self) -> list[Path]:
        if self.form != "generation":
            return []
        return [*sorted(self._folder.glob("*config.json")), *hub.weight_files(self._folder)]

    def details(self) -> dict[str, Any]:
        sizes = {"prompt_tokens": self.options.length, "new_tokens": self.options.new_tokens}
        return {name: size for name, size in sizes.items() if size}

    def _require_room(self, prompt: int, config: dict[str, Any]) -> None:
        room, new = files.context_length(config), self.options.new_tokens
        needed = max(prompt, new + 1) if config.get("is_encoder_decoder") else prompt + new
        if room and needed > room:
            raise CaseError(
                f"a prompt of {prompt:,} tokens with {new:,} new ones is past the context of "
                f"{self.options.model}, which is {room:,} tokens"
            )

    def _batch(self, number: int) -> list[Tokens]:
        size = self.options.batch_size
        return [self._prompts.prompt(number * size + row) for row in range(size)]

    def _request(self, prompts: list[Tokens]) -> dict[str, Any]:
        return {
            "prompts": prompts,
            "begun": [[] for _ in prompts],
            "new_tokens": self.options.new_tokens,
            "is_checked": False,
        }

    def _answers(self, request: Tensors, tokenizer: Any) -> list[Answer]:
        result = self._only.bind(request)()
        self.synchronize()
        named = self._only.named(result)
        if "tokens" in named:
            return self._spelled(named["tokens"], request, tokenizer)
        return [Answer(None, pieces) for pieces in named["text"]]

    def _spelled(self, tokens: list[Tokens], request: Tensors, tokenizer: Any) -> list[Answer]:
        return [
            spelled(ids, begun if self._has_encoder else prompt + begun, tokenizer)
            for ids, prompt, begun in zip(tokens, request["prompts"], request["begun"], strict=True)
        ]
