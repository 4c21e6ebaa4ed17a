"""A language model answers prompts, greedily and with a given number of tokens."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from perfsuite.base.files import digest_files
from perfsuite.base.following import CONTROL_STEPS, Followed
from perfsuite.base.tensors import Leaves, portable
from perfsuite.errors import suggest
from perfsuite.sdk import (
    Call,
    CaseError,
    Component,
    Figures,
    GenerationComponent,
    Prepared,
    Tensors,
    import_library,
)
from perfsuite.sdk.components import token_key
from perfsuite.sdk.dataset import Sample
from perfsuite.sdk.metric import ANSWER_SHARE
from perfsuite.workloads import hub
from perfsuite.workloads import language_files as files
from perfsuite.workloads.generation.answers import Answer, follow, spelled, with_ids
from perfsuite.workloads.generation.conversations import chat_template, messages_in
from perfsuite.workloads.generation.options import MOST_TOKENS, GenerationOptions
from perfsuite.workloads.generation.prompts import LARGEST_NUMBER, Prompts, Tokens
from perfsuite.workloads.generation.requests import Requests
from perfsuite.workloads.traffic import Size, TrafficWorkload

T = TypeVar("T")

# These are the names that we, vLLM, OpenAI, GuideLLM and AIPerf have for an answer's length.
_LENGTH_KEYS = (
    *("new_tokens", "output_tokens", "max_tokens", "max_completion_tokens"),
    *("output_tokens_count", "output_length"),
)
_A_NUMBER = re.compile(r"\d+(\.\d\d?|\.\d+[eE]\+?\d+)?", re.ASCII)


class GenerationWorkload(TrafficWorkload[GenerationOptions]):
    options_type = GenerationOptions
    provides = ("generation", "completion")
    metrics = (ANSWER_SHARE,)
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
        tokenizer, self._config = files.tokenizer_file(folder, context), files.read_config(folder)
        prompts = Prompts.of(options, files.load_tokenizer(tokenizer))
        self._requests, self._longest = Requests(prompts, folder, tokenizer, context), 0
        try:
            if not options.dataset:
                self._make_room(prompts.longest, options.most("new_tokens"))
        except ValueError as error:
            raise CaseError(str(error)) from error
        first = islice(self.dataset, 1) if options.dataset else ()
        if any(self.of_sample(each, messages_in) for each in first) and not chat_template(folder):
            files.fetch_chat_template(options.model, options.revision, context)
        prepared = super().prepare()
        if self.form == "generation":
            folder = hub.fetch(options.model, options.revision, context)
            if not hub.weight_files(folder):
                raise CaseError(f"{folder} has no weights, as save_pretrained writes them")
        paths = {"folder": str(folder), "tokenizer": str(tokenizer)}
        return prepared | paths | {"prompts": dataclasses.asdict(prompts), "longest": self._longest}

    def check_sample(self, value: Any) -> None:
        self._number = LARGEST_NUMBER
        request = self.inputs_of_sample(value)
        self._make_room(len(request["prompts"][0]), request["new_tokens"])

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._folder, tokenizer = Path(prepared["folder"]), Path(prepared["tokenizer"])
        prompts, self._config = Prompts(**prepared["prompts"]), files.read_config(self._folder)
        requests = self._requests = Requests(prompts, self._folder, tokenizer, self.context)
        component = GenerationComponent(
            folder=self._folder,
            name_or_path=self.options.model,
            identity=lambda: digest_files([*self.model_files(), tokenizer]),
            is_encoder_decoder=self._has_encoder,
            longest=prepared["longest"],
            sample=self._request_at(0, number=0),
            generation_config=files.read_generation_config(self._folder),
            text_of=requests.text_of,
            tokens_in=lambda text: len(requests.tokens(text)),
        )
        return {"model": component}

    def drive(self) -> Call:
        return self._only.bind(self._request_at(0, number=0))

    def nth_call(self, number: int) -> Call:
        return self._only.bind(self._request_at((number - 1) % self.calls_per_cycle(), number))

    def of_sample(self, sample: Sample, use: Callable[[Any], T]) -> T:
        self._whole_sample = sample.value  # Its answer's length is beside any `field`.
        return super().of_sample(sample, use)

    def inputs_of_sample(self, value: Any) -> Tensors:
        new_tokens = self._length_of_answer(self._whole_sample)
        if messages := messages_in(value):
            if self.options.prompt_tokens:
                raise ValueError("a conversation cannot be cut, so leave out `prompt_tokens`")
            return self._requests.of_conversation(messages, self._number, new_tokens)
        text = self.text_of(value, "prompt")
        if not (text and text.strip()):
            raise ValueError(
                'it needs a text, a "prompt", "messages", or a `field` that picks its text'
            )
        return self._requests.of_text(text, self._number, new_tokens)

    def inputs_of_size(self, index: int) -> Tensors:
        return self._request(self._sizes[index])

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
            request["messages"] = None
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
            "ends": [each.ends for each in answers],
            "precision": self._only.precision,
            "rounding": self._only.rounding,
        }
        is_even = ids and len({len(each.pieces) for each in answers}) == 1
        return {"text": text} | ({"tokens": portable(np.array(ids))} if is_even else {})

    def text_to_follow(self, number: int) -> Mapping[str, Any]:
        request, tokenizer = self._followed_request(number), self._requests.tokenizer
        answers = [
            with_ids(answer, self._before(request, row), tokenizer)
            for row, answer in enumerate(self._answers(request))
        ]
        return {"name": self.latest_input(), "answers": list(map(dataclasses.asdict, answers))}

    def follow(self, text: Mapping[str, Any], number: int, *, as_control: bool) -> list[Followed]:
        request = self._followed_request(number)
        most = request["new_tokens"]
        if as_control:
            most = min(most, CONTROL_STEPS)
            request = self._requests.with_other_prompts(request, number)

        def answer(begun: list[Tokens], count: int) -> list[Answer]:
            return self._answers({**request, "begun": begun, "new_tokens": count})

        expected = [Answer(**each) for each in text["answers"]]
        return follow(expected, answer, most=most, can_be_fed=self._only.can_be_fed)

    def figures(self) -> Figures:
        return {ANSWER_SHARE.name: self._only.answer_share}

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

    @property
    def _has_encoder(self) -> bool:
        return bool(self._config.get("is_encoder_decoder"))

    def _make_room(self, prompt: int, new: int) -> None:
        """Count this prompt and its answer towards the longest, if the model can take them."""
        room = files.context_length(self._config)
        if room and (max(prompt, new + 1) if self._has_encoder else prompt + new) > room:
            raise ValueError(
                f"a prompt of {prompt:,} tokens with {new:,} new ones is past the context of "
                f"{self.options.model}, which is {room:,} tokens"
            )
        self._longest = max(self._longest, prompt + new)

    def _length_of_answer(self, sample: Any) -> int:
        named = sample.items() if isinstance(sample, dict) else ()
        given = {re.sub(r"\W", "_", str(name).strip().lower()): value for name, value in named}
        key = next((each for each in _LENGTH_KEYS if given.get(each) not in (None, "")), None)
        if key is None:
            return self.options.new_tokens
        # A table's cell is text, and may be 20.0 or 2.0E+01. In 1.000, a point may part thousands.
        written = str(given[key]).strip()
        length = float(written) if _A_NUMBER.fullmatch(written) else 0.0
        if not (length.is_integer() and 0 < length <= MOST_TOKENS):
            raise ValueError(f"its {key!r} is {given[key]!r:.40}, and no number of tokens")
        self.note_once(f"a sample's {key!r} is the length of its answer")
        return int(length)

    def _request_at(self, index: int, number: int) -> Tensors:
        self._number = number
        if self.options.dataset or self.options.cycle:
            return self.inputs_at(index)
        if self.distinct_inputs():
            first = (self.options.seed + number * self.options.batch_size) % len(
                self.options.prompts
            )
            self._latest_name = f"prompt {first + 1}"
        return self._request({})

    def _followed_request(self, number: int) -> Tensors:
        """Go through all the inputs, and then again with numbers, as equal answers add nothing."""
        requests, count = self._requests, self.calls_per_cycle()
        usual = requests.prompts
        if number >= count:
            requests.prompts = dataclasses.replace(usual, is_numbered=True)
        try:
            return self._request_at(number % count, number)
        finally:
            requests.prompts = usual

    def _request(self, size: Size) -> Tensors:
        count, usual = size.get("batch_size", self.options.batch_size), self._requests.prompts
        prompts = dataclasses.replace(usual, length=size.get("prompt_tokens", usual.length))
        first = self._number * self.options.most("batch_size")
        rows = [prompts.prompt(first + row) for row in range(count)]
        return self._requests.of_tokens(rows, size.get("new_tokens", self.options.new_tokens))

    def _answers(self, request: Tensors) -> list[Answer]:
        result = self._only.bind({**request, "is_checked": True})()
        self.synchronize()
        named = self._only.named(result)
        return [self._answer(named, request, row) for row in range(len(request["prompts"]))]

    def _answer(self, named: Mapping[str, Any], request: Tensors, row: int) -> Answer:
        likeliest = named["likeliest"][row] if "likeliest" in named else []
        has_ended = "has_ended" in named and named["has_ended"][row]
        if "tokens" in named:
            ids = list(named["tokens"][row])
            if has_ended and ids and ids[-1] in self._end_tokens:
                ids.pop()
            pieces = spelled(ids, self._before(request, row), self._requests.tokenizer)
        else:
            ids, pieces = None, named["text"][row]
        enders = set(map(token_key, self._end_tokens))
        best = (max(step, key=step.get, default=None) for step in likeliest[: len(pieces)])
        ends = [step for step, token in enumerate(best) if token in enders]
        return Answer(ids, pieces, likeliest, ends + [len(pieces)] * has_ended)

    def _before(self, request: Tensors, row: int) -> Tokens:
        return [*(() if self._has_encoder else request["prompts"][row]), *request["begun"][row]]

    @cached_property
    def _end_tokens(self) -> set[int]:
        return files.end_tokens(self._folder)
