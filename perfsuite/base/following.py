"""What a worker tells, and a verdict reads, of an engine that follows another's answer."""

from typing import TypedDict

CONTROL_STEPS = 16  # that a control follows. Further into an answer, the prompt matters less.


class Followed(TypedDict):
    """How an engine's next token compares at each step of another's answer."""

    agrees: list[bool]
    divergences: list[float | None]  # Kullback and Leibler's, in nats, where both tell enough
