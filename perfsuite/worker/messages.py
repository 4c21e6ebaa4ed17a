"""The data that passes between the parent and a worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar


class Message:
    """A dataclass that derives from this arrives at the other end as the same class."""

    __slots__ = ()
    kinds: ClassVar[dict[str, type[Message]]] = {}

    def __init_subclass__(cls) -> None:
        Message.kinds[cls.__name__] = cls


@dataclass(frozen=True)
class Request(Message):
    """The worker sends any number of events in answer, and then a reply or a failure."""

    method: str  # as "module:Class.method"
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class Event(Message):
    kind: str
    text: str


@dataclass(frozen=True)
class Reply(Message):
    value: Any


@dataclass(frozen=True)
class Failure(Message):
    text: str
    category: str  # an error's `perfsuite_category`, or "exception" for one that is not ours


@dataclass(frozen=True)
class Turn(Message):
    """What one side is to time before it is suspended again."""

    calls: int  # in each timing
    timings: int = 1
    is_paired: bool = True  # Another side takes turns with this one.
    looks_at_all: bool = True  # Otherwise only the last timing's result is searched for NaN.
    shares_core: bool = False  # The other side runs meanwhile, on the same core.


@dataclass(frozen=True)
class LoadPlan(Message):
    """The load of one launch, which is the same for both sides."""

    rate: float | None
    callers: int  # With a rate, this is the most.
    calls: int  # in a turn, at least
    enough: int  # After so many calls, a turn stops waiting for an idle moment.
    patience: float  # Calls that take more seconds than this have fallen hopelessly behind.
    seed: int
    bears_failures: bool = False  # A call that raises is then reported, and the turn goes on.


@dataclass(frozen=True, slots=True)
class Timing(Message):
    """One timed batch of calls on one side. Every time is in seconds for each call."""

    wall: float
    # This is known only if one thread did all the work and never blocked. It is then the wall time
    # less what other processes took from it.
    cpu: float | None = None
    used: float | None = None  # of CPU time, by all threads and by the children that ended
    queued: float = 0  # how long a pool's threads waited for cores that other processes held
    parts: Mapping[str, Timing] = field(default_factory=dict)  # of a call, by their metrics' names
    call_seconds: Sequence[float] = ()  # each call's duration; empty when calls were batched
    inputs: Sequence[str] = ()  # the name of each call's sample or size, if they differ
    input_keys: Sequence[int] = ()  # The parent keeps these in place of the names.
    period: float | None = None  # from one call's end to the next, when calls overlap
    spent: float | None = None  # the time that passed, where some of it is not timed
    is_single_threaded: bool = False
    faults: float = 0  # the pages that the kernel had to map, for each call

    @property
    def seconds(self) -> float:
        """Return the time that passed for each call, including any that was not timed."""
        return self.spent or self.wall

    @property
    def own_seconds(self) -> float:
        """Return `seconds` without what other processes are known to have taken of them."""
        return self.seconds - (self.wall - self.cpu if self.cpu else self.queued)
