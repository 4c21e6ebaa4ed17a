"""`-k` expressions."""

import re
from collections.abc import Callable, Iterable

from perfsuite.errors import UsageError

Matcher = Callable[[Iterable[str]], bool]
_Test = Callable[[str], bool]

_MAX_DEPTH = 50


def parse_expression(expression: str) -> Matcher:
    """Parse as pytest's -k: words match parts of names in any case, with and, or, not and ( )."""
    parser = _Parser(expression)
    test = parser.parse()
    return lambda names: test("\n".join(names).lower())


class _Parser:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._tokens = re.findall(r"[()]|[^\s()]+", expression)[::-1]

    def parse(self) -> _Test:
        if not self._tokens:
            return lambda _: True
        test = self._any(0)
        if self._tokens:
            raise self._error("`and` or `or`")
        return test

    def _any(self, depth: int) -> _Test:
        tests = [self._all(depth)]
        while self._take("or"):
            tests.append(self._all(depth))
        return lambda text: any(test(text) for test in tests)

    def _all(self, depth: int) -> _Test:
        tests = [self._term(depth)]
        while self._take("and"):
            tests.append(self._term(depth))
        return lambda text: all(test(text) for test in tests)

    def _term(self, depth: int) -> _Test:
        if depth > _MAX_DEPTH:
            raise UsageError(f"-k: the expression is nested more than {_MAX_DEPTH} deep")
        if self._take("not"):
            inner = self._term(depth + 1)
            return lambda text: not inner(text)
        if self._take("("):
            group = self._any(depth + 1)
            if not self._take(")"):
                raise self._error("`)`")
            return group
        if not self._tokens or self._tokens[-1] in ("and", "or", ")"):
            raise self._error("a word")
        word = self._tokens.pop().lower()
        return lambda text: word in text

    def _take(self, token: str) -> bool:
        found = self._tokens[-1:] == [token]
        if found:
            self._tokens.pop()
        return found

    def _error(self, expected: str) -> UsageError:
        where = f"before {self._tokens[-1]!r}" if self._tokens else "at the end"
        return UsageError(f"-k {self._expression!r}: expected {expected} {where}")
