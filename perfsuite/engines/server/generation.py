"""Has a server generate text, in the dialect that it turns out to take."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from perfsuite.engines.server.completion import Completion
from perfsuite.engines.server.dialect import TOKEN_IDS, Dialect, forms_of_prompt
from perfsuite.engines.server.options import ServerOptions
from perfsuite.sdk import (
    Call,
    CaseError,
    GenerationComponent,
    LoadedComponent,
    ProgramError,
    ServerProcess,
    Tensors,
)
from perfsuite.sdk.server import RefusedError

_OWN_SPECIAL_TOKENS = 2  # A server may add or leave out so many, such as the one that opens a text.
_NO_SUCH_ROUTE = (404, 405)
NOT_ABOUT_THE_REQUEST = (401, 403, 503)
_LONGEST_EVENT = 2**26  # vLLM repeats a prompt's ids in its first chunk.


class LoadedServer(LoadedComponent):
    """`find_dialect` comes first."""

    def __init__(
        self,
        server: ServerProcess,
        component: GenerationComponent,
        model: str,
        options: ServerOptions,
        details: dict[str, Any],
    ) -> None:
        self._server, self._component, self._model = server, component, model
        self._options, self._details = options, details
        self._for_a_check: Dialect | None = None
        self._counting, self._asked, self._generated = threading.Lock(), 0, 0

    @property
    def can_be_fed(self) -> bool:
        return not self.dialect.is_chat

    @property
    def answer_share(self) -> float:
        return self._generated / self._asked if self._asked else 1

    def find_dialect(self, refused: Iterable[str]) -> None:
        """Send a real request in each way that is not `refused`, until one gets an answer."""
        sample, never = self._component.sample, {*refused, *self._options.omit}
        refusals: list[str] = []
        templated: Dialect | None = None
        for form in forms_of_prompt(never):
            try:
                dialect, answer = self._first_taken(form.with_fields(never), sample)
            except RefusedError as error:
                if error.status in NOT_ABOUT_THE_REQUEST:
                    raise
                refusals.append(f"For {form}, {error}")
                continue
            # Ollama puts even a completion's text into the model's chat template.
            sent = max(self._lengths(dialect, sample)) + _OWN_SPECIAL_TOKENS * len(
                sample["prompts"]
            )
            if dialect.is_chat or TOKEN_IDS in dialect.takes or (answer.prompt_tokens or 0) <= sent:
                return self._use(dialect)
            templated = dialect
        if templated:
            return self._use(templated)
        raise RefusedError("\n  ".join(["the server takes none of our requests.", *refusals]))

    def _use(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._details["requests"] = f"{dialect}, with answers of a fixed length"

    def bind(self, inputs: Tensors) -> Call:
        if inputs["is_checked"]:
            return partial(self._checked, inputs)
        send = self._sender(self.dialect, inputs)

        def call() -> Completion:
            answer = send()
            with self._counting:
                self._asked += answer.asked
                self._generated += answer.generated
            if answer.generated < answer.asked:
                self._details["requests"] = f"{self.dialect}, with answers that end early"
            return answer

        return call

    def named(self, result: Any) -> Any:
        return result.named()

    def _checked(self, inputs: Tensors) -> Completion:
        known = self._for_a_check
        dialects = [known] if known else self.dialect.for_a_check(self._options.omit)
        self._for_a_check, answer = self._first_taken(dialects, inputs)
        return answer

    def _first_taken(
        self, dialects: Iterable[Dialect], inputs: Tensors
    ) -> tuple[Dialect, Completion]:
        *others, last = dialects
        for dialect in others:
            try:
                return dialect, self._sender(dialect, inputs)()
            except RefusedError as error:
                if error.status in (*_NO_SUCH_ROUTE, *NOT_ABOUT_THE_REQUEST):
                    raise
        return last, self._sender(last, inputs)()

    def _sender(self, dialect: Dialect, inputs: Tensors) -> Callable[[], Completion]:
        import httpx2

        count, sent = inputs["new_tokens"], min(self._lengths(dialect, inputs))
        body = {"model": self._model, **self._prompt(dialect, inputs), **dialect.fields(count)}
        request = self._server.client.build_request(
            "POST", dialect.path, json=body | self._options.request
        )
        fewest = sent if TOKEN_IDS in dialect.takes else sent - _OWN_SPECIAL_TOKENS

        def send() -> Completion:
            answer = Completion(len(inputs["prompts"]), count)
            with self._server.reply_to(request) as response:
                response.headers["content-type"] = "text/event-stream"  # whatever it was called
                events = httpx2.EventSource(response, _LONGEST_EVENT)
                answer.read(each.data for each in events if each.data)
            if answer.prompt_tokens and answer.prompt_tokens < fewest:
                raise ProgramError(
                    f"the server read {answer.prompt_tokens} of the prompt's {sent} tokens. "
                    "Give it a longer context."
                )
            return answer

        return send

    def _prompt(self, dialect: Dialect, inputs: Tensors) -> dict[str, Any]:
        if dialect.is_chat:
            return {"messages": self._messages(inputs)}
        prompts = _rows(inputs) if TOKEN_IDS in dialect.takes else self._texts(inputs)
        return {"prompt": prompts if len(prompts) > 1 else prompts[0]}

    def _lengths(self, dialect: Dialect, inputs: Tensors) -> list[int]:
        """Count the prompts' tokens, and for a text also those that tokenizing it anew gives."""
        lengths = [sum(map(len, _rows(inputs)))]
        if TOKEN_IDS in dialect.takes:
            return lengths
        texts = [e["content"] for e in self._messages(inputs)] if dialect.is_chat else None
        return [*lengths, sum(map(self._component.tokens_in, texts or self._texts(inputs)))]

    def _texts(self, inputs: Tensors) -> list[str]:
        return list(map(self._component.text_of, _rows(inputs)))

    def _messages(self, inputs: Tensors) -> Any:
        if len(inputs["prompts"]) > 1:
            raise CaseError(
                "the server takes one prompt in a request. In place of `batch_size`, give the "
                "block load = { concurrency = N }."
            )
        (messages,) = inputs["messages"] or [[{"role": "user", "content": self._texts(inputs)[0]}]]
        return messages


def _rows(inputs: Tensors) -> list[list[int]]:
    return [a + b for a, b in zip(inputs["prompts"], inputs["begun"], strict=True)]
