"""The one place where secrets are taken out of text.

Every record, error, log message and printed line passes through `mask`, so no report has to
think of it. Workers use it too, so it needs only the standard library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

MASK = "****"

# A shorter value is too likely to be an ordinary word, which would then vanish from every report.
_SHORTEST_NAMED_SECRET = 8
_SHORTEST_SECRET = 12

_NAME = (
    r"(?:token|secret|password|passwd|credentials?|signature|authorization|apikey"
    r"|(?<![a-z])(?:key|pass|pat|auth|sig))"
)
_SECRET_NAME = re.compile(rf"{_NAME}(?![a-z])", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")
_LABELLED_VALUE = re.compile(
    rf"(?:{_NAME}=|--[\w-]{{0,30}}{_NAME} |\bBearer )['\"]?"
    rf"([\w+/.~%=-]{{{_SHORTEST_NAMED_SECRET},}})",
    re.IGNORECASE,
)
_RANDOM_RUN = re.compile(rf"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{{{_SHORTEST_SECRET}}}", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{12,16}|[0-9a-f]{40}")

_remembered: set[str] = set()


def mask(value: Any) -> Any:
    """A text without its secrets, or a list or a table with each text in it masked."""
    return _masked(value, _known_secrets(tuple(os.environ.items()), frozenset(_remembered)))


def without_credentials(text: str) -> str:
    """Only the URLs' user names and passwords are masked, so the result is alike everywhere."""
    return _URL_CREDENTIALS.sub(MASK, text)


def is_credential(name: str, value: object) -> bool:
    """Whether both its name and its looks say so. The answer is alike on every machine."""
    return bool(_SECRET_NAME.search(name) and isinstance(value, str) and _RANDOM_RUN.search(value))


def may_be_secret(name: str, value: object) -> bool:
    """Whether a value of `vary` must stay out of an id. The answer is alike on every machine."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    # The values of variables and headers are masked unless they are short.
    is_hidden = re.search(r"(^|\.)(env|headers)\.", name) and (
        len(text) >= _SHORTEST_SECRET or _SECRET_NAME.search(name)
    )
    return bool(is_hidden or is_credential(name, value) or any(_secrets_in(text)))


def remember_variables(variables: Mapping[str, str]) -> None:
    """From now on, mask these variables' values, which the user has handed to perfsuite."""
    for name, value in variables.items():
        _remembered.update(_secrets_of_variable(name, value, is_given=True))


def remember_secrets_in(given: object) -> None:
    """From now on, mask the credentials in these texts, even where a program prints one bare."""
    if isinstance(given, str):
        _remembered.update(_secrets_in(given))
    elif isinstance(given, Mapping):
        _remembered.update(value for key, value in given.items() if is_credential(key, value))
        remember_secrets_in(list(given.values()))
    elif isinstance(given, list | tuple):
        # A command's flag and its value are two items.
        remember_secrets_in(" ".join(item for item in given if isinstance(item, str)))
        for item in given:
            remember_secrets_in(item)


def _masked(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        if "://" in value:
            value = without_credentials(value)
        return _LABELLED_VALUE.sub(lambda found: found[0].replace(found[1], MASK), value)
    if isinstance(value, dict):
        return {k: item if k == "commit" else _masked(item, secrets) for k, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    return value


@lru_cache(maxsize=1)
def _known_secrets(
    inherited: tuple[tuple[str, str], ...], remembered: frozenset[str]
) -> tuple[str, ...]:
    """The longest come first, as one may hold another."""
    found = set(remembered)
    for name, value in inherited:
        found.update(_secrets_of_variable(name, value, is_given=False))
    spellings = {spelt for text in found for spelt in (text, *_other_spellings(text))}
    long_enough = (text for text in spellings if len(text) >= _SHORTEST_NAMED_SECRET)
    return tuple(sorted(long_enough, key=len, reverse=True))


def _other_spellings(secret: str) -> Iterator[str]:
    """As a URL has it, as `repr` prints it, and line by line."""
    yield from (quote(secret, safe="", errors="replace"), unquote(secret), repr(secret)[1:-1])
    yield from map(str.strip, secret.splitlines())


def _secrets_of_variable(name: str, value: str, *, is_given: bool) -> Iterator[str]:
    """Most inherited variables hold paths, commits or names, which reports must still show."""
    yield from _secrets_in(value)
    is_a_path = value.startswith(("/", "./")) and os.path.exists(value.partition(os.pathsep)[0])  # noqa: PTH110
    if is_a_path:
        return
    looks_random = _RANDOM_RUN.search(value) and not _COMMIT.fullmatch(value)
    is_one_word = not re.search(r"\s|://", value)
    if _SECRET_NAME.search(name) or (
        len(value) >= _SHORTEST_SECRET and (is_given or (looks_random and is_one_word))
    ):
        yield value


def _secrets_in(text: str) -> Iterator[str]:
    for credentials in _URL_CREDENTIALS.findall(text):
        user, _, password = credentials.partition(":")
        yield password or user
    yield from _LABELLED_VALUE.findall(text)
