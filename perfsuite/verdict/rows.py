"""The cosines and the best classes of outputs' rows, over all samples."""

import math
from typing import Any

from perfsuite.verdict.outputs import Outputs, as_array

_WORTH_SUGGESTING = 0.95
_SAME_LENGTH = 0.1  # rows whose lengths differ by more were scaled, and not just rounded


class Rows:
    """Judges outputs row by row. It keeps only the lowest cosine and counts of agreeing classes."""

    def __init__(self, cosine: float | None, top1: float | None) -> None:
        self._cosine, self._top1 = cosine, top1
        self._lowest, self._could_pass = math.inf, True
        self._choices: dict[str, tuple[int, int, str]] = {}  # alike, in all, and the first unlike

    def add(self, expected: Outputs, actual: Outputs, where: str) -> tuple[str | None, list[str]]:
        """Add one sample. Return its first failure, and the outputs that need no other check."""
        import numpy as np

        cosine, top1 = self._cosine, self._top1
        problem, covered = None, []
        shared = [name for name in expected if name in actual]
        for name in shared:
            want, got = (as_array(side[name])[0] for side in (expected, actual))
            alike = want.shape == got.shape and want.dtype.kind == got.dtype.kind and want.size
            is_float = alike and want.dtype.kind == "f"
            is_finite = is_float and np.isfinite(want).all() and np.isfinite(got).all()
            has_rows = is_finite and want.ndim and (want[0] if want.ndim > 1 else want).size > 1
            if has_rows:
                row, lowest = self._lowest_cosine(want, got)
                covered += [name] * bool(cosine)
                if cosine and not lowest >= cosine:  # it may have overflowed
                    problem = problem or (
                        f"output {name!r} has a cosine of only {lowest:.4f} in row {row}"
                    )
            elif not (alike and np.array_equal(want, got)):
                self._could_pass = False
            if top1 is not None and has_rows and want.shape[-1] > 1:
                covered.append(name)
                self._count(name, want.argmax(-1), got.argmax(-1), where)
            elif (
                top1 is not None
                and alike
                and want.dtype.kind in "iuUb"
                and "opaque" not in expected[name]
            ):
                covered.append(name)  # the class itself
                self._count(name, want, got, where)
        return problem, covered

    def problem(self) -> str | None:
        for name, (alike, count, first) in self._choices.items():
            if alike / count < (least := self._top1 or 0):
                return (
                    f"output {name!r} has the same best class in {alike} of {count} rows, under "
                    f"top1 = {least:g}. The first other one is {first}"
                )
        return None

    def figures(self) -> dict[str, float]:
        shares = [alike / count for alike, count, _ in self._choices.values()]
        figures = {"top1": min(shares)} if shares else {}
        has_cosine = self._cosine and self._lowest <= 1
        return figures | ({"cosine": max(0, self._lowest)} if has_cosine else {})

    def suggestion(self) -> str:
        if self._cosine or not (self._could_pass and _WORTH_SUGGESTING <= self._lowest <= 1):
            return ""
        digits = 2 if self._lowest < 0.999 else 3
        limit = math.floor(min(self._lowest, 0.9995) * 10**digits) / 10**digits
        return (
            f". Every row has a cosine of {math.floor(self._lowest * 1e4) / 1e4:g} or more: "
            f"if that suits the task, set tolerance = {{ cosine = {limit:g} }}"
        )

    def _lowest_cosine(self, want: Any, got: Any) -> tuple[int, float]:
        """Return the least alike row and its cosine. Two rows of zeros are alike."""
        import numpy as np

        a, b = (
            each.astype("float64").reshape(len(want) if want.ndim > 1 else 1, -1)
            for each in (want, got)
        )
        lengths = [np.linalg.norm(each, axis=1) for each in (a, b)]
        product = lengths[0] * lengths[1]
        cosines = np.einsum("ij,ij->i", a, b) / np.where(product > 0, product, 1)
        cosines = np.where((a == b).all(axis=1), 1, np.minimum(cosines, 1))
        self._could_pass &= bool(np.allclose(lengths[1], lengths[0], rtol=_SAME_LENGTH, atol=0))
        self._lowest = min(self._lowest, float(cosines.min()))
        return int(cosines.argmin()), float(cosines.min())

    def _count(self, name: str, want: Any, got: Any, where: str) -> None:
        import numpy as np

        same = np.ravel(want == got)
        alike, count, first = self._choices.get(name, (0, 0, ""))
        if not (first or same.all()):
            row = int(same.argmin())
            first = f"{where}row {row}, with {np.ravel(got)[row]} for {np.ravel(want)[row]}"
        self._choices[name] = alike + int(same.sum()), count + same.size, first
