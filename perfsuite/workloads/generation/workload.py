"""A language model answers prompts, greedily and with a fixed number of tokens."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property, partial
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
    import_library,
)
from perfsuite.workloads import hub
from perfsuite.workloads import language_files as files
from perfsuite.workloads.generation.answers import Answer, follow, spelled
from perfsuite.workloads.generation.options import GenerationOptions
from perfsuite.workloads.generation.prompts import Prompts, Tokens
from perfsuite.workloads.traffic import Size, TrafficWorkload


class GenerationWorkload(TrafficWorkload[GenerationOptions]):
    options_type = GenerationOptions
    provides = ("generation", "completion")
    streams = True
    varies = True

    _number = 0  # of the call, with which its prompts start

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
        folder = files.without_weights(options.model, options.revision, context)
        self._tokenizer = files.tokenizer_file(folder, context)
        self._prompts, config = Prompts.of(options, self._encoder), files.read_config(folder)
        prepared, longest = super().prepare(), 0 if options.dataset else self._prompts.longest
        self._require_room(longest, config)
        for sample in self.dataset if options.dataset else ():
            longest = max(longest, self.of_sample(sample, self._prompt_of).longest)
            try:
                self._require_room(longest, config)
            except CaseError as error:
                raise CaseError(f"{options.dataset}, {sample.name}: {error}") from error
        if self.form == "generation":
            folder = hub.fetch(options.model, options.revision, context)
            if not hub.weight_files(folder):
                raise CaseError(f"{folder} has no weights, as save_pretrained writes them")
        paths = {"folder": str(folder), "tokenizer": str(self._tokenizer)}
        return prepared | paths | {"prompts": dataclasses.asdict(self._prompts), "longest": longest}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._folder, self._tokenizer = Path(prepared["folder"]), Path(prepared["tokenizer"])
        self._prompts = Prompts(**prepared["prompts"])
        self._has_encoder = bool(files.read_config(self._folder).get("is_encoder_decoder"))
        component = GenerationComponent(
            folder=self._folder,
            name_or_path=self.options.model,
            identity=lambda: digest_files([*self.model_files(), self._tokenizer]),
            is_encoder_decoder=self._has_encoder,
            longest=prepared["longest"] + self.options.most("new_tokens"),
            sample=self._request_at(0, number=0),
        )
        return {"model": component}

    def drive(self) -> Call:
        return self._only.bind(self._request_at(0, number=0))

    def nth_call(self, number: int) -> Call:
        return self._only.bind(self._request_at((number - 1) % self.calls_per_cycle(), number))

    def inputs_of_sample(self, value: Any) -> Tensors:
        return self._request(self._prompt_of(value), {})

    def inputs_of_size(self, index: int) -> Tensors:
        return self._request(self._prompts, self._sizes[index])

    def named(self, result: Any) -> Any:
        return None  # tokens hold no NaN to look for

    def inputs(self) -> Tensors:
        import numpy as np

        return {"prompts": np.array(self._request_at(0, number=0)["prompts"])}

    def leaves(self, inputs: Tensors) -> Leaves:
        import numpy as np

        for name in inputs.keys() - {"prompts"}:
            raise CaseError(f"there is no input {name!r}. {suggest(name, ['prompts'])}")
        request = self._request_at(0, number=0)
        if inputs:
            prompts = np.atleast_2d(inputs["prompts"]).tolist()
            request = {**request, "prompts": prompts, "begun": [[] for _ in prompts]}
        return self._leaves(request)

    def checked_call(self, index: int) -> Call:
        return partial(self._leaves, self._request_at(index, number=index))

    def leaves_of(self, result: Leaves) -> Leaves:
        return result

    def _leaves(self, request: Tensors) -> Leaves:
        import numpy as np

        answers = self._answers(request)
        ids = [each.ids for each in answers] if all(each.ids for each in answers) else None
        text = {
            "value": ["".join(each.pieces) for each in answers],
            "pieces": [each.pieces for each in answers],
            "ids": ids,
            "precision": self._only.precision,
        }
        return {"text": text} | ({"tokens": portable(np.array(ids))} if ids else {})

    def follow(self, tokens: list[Tokens], index: int = 0) -> list[list[bool]]:
        request = self._request_at(index, number=index)

        def answer(begun: list[Tokens], count: int) -> list[Answer]:
            return self._answers({**request, "begun": begun, "new_tokens": count})

        return follow(self._spelled(tokens, request), answer)

    def items_per_call(self) -> float:
        sizes = self.options.cycle.get("batch_size", [self.options.batch_size])
        return sum(sizes) / len(sizes)

    def distinct_inputs(self) -> int:
        batches = math.ceil(len(self.options.prompts) / self.options.batch_size)
        return super().distinct_inputs() or (batches if batches > 1 else 0)

    def model_files(self) -> list[Path]:
        if self.form != "generation":
            return []
        return [*sorted(self._folder.glob("*config.json")), *hub.weight_files(self._folder)]

    def details(self) -> dict[str, Any]:
        sizes = {"prompt_tokens": self.options.length, "new_tokens": self.options.new_tokens}
        fixed = {k: size for k, size in sizes.items() if size and k not in self.options.cycle}
        return super().details() | fixed

    def _require_room(self, prompt: int, config: dict[str, Any]) -> None:
        room, new = files.context_length(config), self.options.most("new_tokens")
        needed = max(prompt, new + 1) if config.get("is_encoder_decoder") else prompt + new
        if room and needed > room:
            raise CaseError(
                f"a prompt of {prompt:,} tokens with {new:,} new ones is past the context of "
                f"{self.options.model}, which is {room:,} tokens"
            )

    @cached_property
    def _encoder(self) -> Any:
        return files.load_tokenizer(self._tokenizer)

    def _prompt_of(self, value: Any) -> Prompts:
        text = self.text_of(value, "prompt")
        if not (text and text.strip()):
            raise ValueError('it needs a text, a "prompt", or a `field` that picks its text')
        tokens = self._encoder.encode(text, add_special_tokens=False).ids
        return dataclasses.replace(self._prompts, texts=[tokens])

    def _request_at(self, index: int, number: int) -> Tensors:
        self._number = number
        if self.options.dataset or self.options.cycle:
            return self.inputs_at(index)
        if self.distinct_inputs():
            first = (self.options.seed + number * self.options.batch_size) % len(
                self.options.prompts
            )
            self._latest_name = f"prompt {first + 1}"
        return self._request(self._prompts, {})

    def _request(self, prompts: Prompts, size: Size) -> Tensors:
        count = size.get("batch_size", self.options.batch_size)
        prompts = dataclasses.replace(prompts, length=size.get("prompt_tokens", prompts.length))
        first = self._number * self.options.most("batch_size")
        return {
            "prompts": [prompts.prompt(first + row) for row in range(count)],
            "begun": [[] for _ in range(count)],
            "new_tokens": size.get("new_tokens", self.options.new_tokens),
            "is_checked": False,
        }

    def _answers(self, request: Tensors) -> list[Answer]:
        result = self._only.bind({**request, "is_checked": True})()
        self.synchronize()
        named = self._only.named(result)
        if "tokens" in named:
            return self._spelled(named["tokens"], request)
        return [Answer(None, pieces) for pieces in named["text"]]

    def _spelled(self, tokens: list[Tokens], request: Tensors) -> list[Answer]:
        return [
            spelled(ids, begun if self._has_encoder else prompt + begun, self._encoder)
            for ids, prompt, begun in zip(tokens, request["prompts"], request["begun"], strict=True)
        ]
