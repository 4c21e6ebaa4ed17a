"""Lazy values are finished wherever they are in a result, and nothing else is touched."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import io
import itertools
import threading
import types

import pytest

from perfsuite.base import finishing
from perfsuite.base.leaves import flatten
from perfsuite.engines.python import LoadedCallable


@pytest.fixture(autouse=True)
def _loop_of_its_own():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    finishing.event_loop.cache_clear()
    yield
    finishing.event_loop.cache_clear()
    asyncio.set_event_loop(None)
    loop.close()


def load(call):
    part = LoadedCallable(call, lambda: None)
    return part, part.bind({})


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Application(Plain):
    """As a web framework's response is."""

    def __call__(self):
        raise AssertionError


class Slotted:
    __slots__ = ("body", "unset")

    def __init__(self, body):
        self.body = body


@dataclasses.dataclass(frozen=True)
class Frozen:
    body: object


Named = collections.namedtuple("Named", "body")


def tokens():
    yield from (1, 2)


async def awaited():
    await asyncio.sleep(0)
    return tokens()


async def streamed():
    for token in tokens():
        yield token


def future():
    promise = concurrent.futures.Future()
    threading.Timer(0.01, promise.set_result, [[1, 2]]).start()
    return promise


def cyclic(body):
    holder = Plain(body=body)
    holder.me = holder
    return holder


HOLDERS = {
    "plain": lambda body: Plain(body=body),
    "callable": lambda body: Application(body=body),
    "slotted": Slotted,
    "frozen": Frozen,
    "named": Named,
    "namespace": lambda body: types.SimpleNamespace(body=body),
    "ordered": lambda body: collections.OrderedDict(body=body),
    "wrapped": lambda body: collections.UserDict(body=body),
}


@pytest.mark.parametrize("lazy", [tokens, awaited, streamed, future])
@pytest.mark.parametrize("holder", HOLDERS)
def test_what_is_yielded_is_the_output_at_any_depth(holder, lazy):
    _, call = load(lambda: {"replies": [1, HOLDERS[holder](lazy())]})
    for _ in range(3):
        assert flatten(call()) == {"replies.0": 1, "replies.1.body": [1, 2]}


def test_lazy_values_in_what_is_yielded_are_finished_and_the_holder_is_left_alone():
    _, call = load(lambda: Plain(body=(Plain(part=awaited()) for _ in range(1))))
    result = call()
    assert flatten(result) == {"body.0.part": [1, 2]}
    assert isinstance(result.source.body, types.GeneratorType)


class OwnStream:
    def __init__(self, _):
        self.body = self.tokens()

    def tokens(self):
        yield from (1, 2)


def test_a_response_that_something_else_refers_to_is_finished_once_a_second_one_comes():
    kept, reused = [], Plain()

    def keep(body):
        kept.append(Plain(body=body))
        return kept[-1]

    def reuse(body):
        reused.body = body
        return reused

    for make in (cyclic, keep, reuse, OwnStream):
        part, call = load(lambda make=make: make(tokens()))
        for _ in range(2):
            part.named(call())
        assert [flatten(call())["body"] for _ in range(3)] == [[1, 2]] * 3


def test_a_stream_is_gone_through_before_the_future_that_waits_for_its_end():
    def make():
        usage = concurrent.futures.Future()
        return Plain(usage=usage, body=(usage.set_result(n) for n in [7]))

    assert flatten(load(make)[1]())["usage"] == 7


def test_every_sample_is_searched_however_many_plain_ones_came_before():
    part, _ = load(lambda count: [tokens() for _ in range(count)])
    for count in [0] * 500 + [3000]:
        result = part.bind({"arguments": (count,)})()
    assert list(flatten(result).values()) == [[1, 2]] * 3000


def test_what_is_found_after_the_clock_has_stopped_is_then_found_in_the_call():
    counts = iter([0, 1, 0, 2])
    part, call = load(lambda: [tokens() for _ in range(next(counts))])
    assert call() == []
    assert part.named(call()) == [[1, 2]]
    assert [call(), call()] == [[], [[1, 2], [1, 2]]]


class Client:
    def __init__(self):
        self.taken = []
        self.stream = (self.taken.append(n) for n in range(3))
        self.closed = concurrent.futures.Future()
        self.closed.add_done_callback(self.taken.append)
        self.file = io.StringIO("a\nb\n")
        self.numbers = iter(range(3))
        self.pool = concurrent.futures.ThreadPoolExecutor(1)
        # A wrong wait for it then fails the test, and does not hang.
        self.closed.result = lambda: self.taken.append("waited")

    @property
    def is_untouched(self):
        return (self.taken, self.file.tell(), self.numbers.__length_hint__()) == ([], 0, 3)


@pytest.mark.parametrize(
    "reply",
    [
        lambda client: (client,),
        lambda client: Plain(client=client, body=tokens()),
        lambda client: [{"client": client}],
    ],
)
@pytest.mark.parametrize("is_made_by_the_first_call", [False, True])
def test_a_client_that_the_result_refers_to_is_left_alone(reply, is_made_by_the_first_call):
    clients, turn = [] if is_made_by_the_first_call else [Client(), Client()], itertools.count()

    def ask():
        clients[:] = clients or [Client()]
        return reply(clients[next(turn) % len(clients)])

    part, call = load(ask)
    for _ in range(4):
        part.named(call())
    assert all(client.is_untouched for client in clients)


def test_what_can_never_be_finished_is_left_alone():
    client = Client()

    def ask():
        spent = awaited()
        spent.close()
        shared = {name: vars(client)[name] for name in ("stream", "file", "numbers")}
        return Plain(**shared, ids=itertools.count(), spent=spent, cancel=asyncio.Future())

    part, call = load(ask)
    for _ in range(3):
        assert type(part.named(call())) is Plain
    assert client.is_untouched


def test_coroutines_inside_the_results_of_several_calls_overlap():
    async def meet(everyone):
        await asyncio.wait_for(everyone.wait(), 10)
        return 1

    barriers = [asyncio.Barrier(1)]
    part, call = load(lambda: Plain(body=[meet(barriers[-1]), meet(barriers[-1])]))
    assert flatten(call()) == {"body": [1, 1]}
    barriers.append(asyncio.Barrier(3))
    results = part.event_loop().run_until_complete(
        asyncio.gather(*(call.as_task() for _ in range(3)))
    )
    assert list(map(flatten, results)) == [{"body": [1, 1]}] * 3


def test_whatever_can_block_until_ready_does():
    class Array:
        is_done = False

        def block_until_ready(self):
            self.is_done = True

        def __array__(self):
            raise AssertionError

    for reply in (Array, lambda: Plain(body=[Array() for _ in range(300)])):
        _, call = load(reply)
        assert all(array.is_done for _ in range(3) for array in flatten(call()).values())


@pytest.mark.parametrize(
    "result",
    [list(range(10**5)), dict.fromkeys(range(10**5)), [Plain(box=[n]) for n in range(10**4)]],
)
def test_a_large_plain_result_is_gone_through_in_one_call_only(result, monkeypatch):
    part, _ = load(lambda _: result)
    call = part.bind({"arguments": (0,)})
    assert part.named(call()) is result
    monkeypatch.setattr(finishing.LazySearch, "run", None)
    assert call() is result


LATE = """
import asyncio, threading, time

def late():
    async def reply():
        await asyncio.sleep(0.005)
        return 1

    def call():
        is_under_load = threading.current_thread() is not threading.main_thread()
        return [reply(), reply()] if is_under_load else time.sleep(0.01)
    return call
"""


def test_coroutines_that_first_come_in_the_callers_threads_are_awaited(project):
    project.factories(LATE, "late", block="load = { concurrency = 2 }")
    case = project.perfsuite("run").only
    assert case["metrics"]["latency"]["summary"]["min"] >= 0.01, case
