"""How calls are made. Each driver describes its metrics as plain data."""

from __future__ import annotations

from typing import Any, Protocol


class Driver(Protocol):
    def sample(
        self, calls: int, count: int, *, with_cpu: bool, look_at_all: bool, shares_core: bool
    ) -> list[Any]:
        """`count` samples of `calls` calls: `wall` seconds a call, and what else it knows."""

    def can_share_a_core(self) -> bool:
        """With the other side, while both are timed. It may make one call to find out."""
