"""Finds the tests that a workload selects."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pytest

from perfsuite.base.files import digest_value
from perfsuite.base.paths import with_slashes
from perfsuite.sdk import CaseError, Context, Member
from perfsuite.workloads.pytest.session import Session

_ONLY_FOR_A_MATRIX = "perf_on_request"  # Such tests run perfsuite's own cases.


def list_tests(select: Sequence[str], arguments: Sequence[str], context: Context) -> list[Member]:
    listing = _Listing(context)
    listing.run(list(map(_as_argument, select)), arguments)
    if not listing.found:
        why = ", as -m or -k leaves them out. Override that in `arguments`." * listing.has_left_out
        raise CaseError(f"{', '.join(select)} selects no tests{why}")
    counts = Counter(each["name"] for each in listing.found)
    for each in listing.found:
        if counts[each["name"]] > 1:
            each["name"] += f".{digest_value(each['value'])[:6]}"
    return listing.found


class _Listing(Session):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.found: list[Member] = []
        self.has_left_out = False
        self._top = context.checkout or context.root

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.has_left_out |= bool(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.found = [
            Member(value=self.name_of(item), name=_short_name(item), job_files=self._files(item))
            for item in session.items
            if not item.get_closest_marker(_ONLY_FOR_A_MATRIX)
        ]
        return True

    def _files(self, item: pytest.Item) -> list[str]:
        folders = (each for each in item.path.parents if each.is_relative_to(self._top))
        conftests = filter(Path.is_file, (each / "conftest.py" for each in folders))
        # A doctest lies in the code under test, which must stay each side's own.
        files = (item.path, *conftests) if isinstance(item, pytest.Function) else conftests
        return list(map(self.relative, files))


def _as_argument(selected: str) -> str:
    path, colons, name = selected.partition("::")
    return f"{with_slashes(path)}{colons}{name}"


def _short_name(item: pytest.Item) -> str:
    """Turn test_speed.py::test_embed[8] into test_speed.test_embed-8, which -k can take."""
    within = item.nodeid.partition("::")[2].replace("::", ".").replace("[", "-")
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", f"{item.path.stem}.{within}".removesuffix("]"))
