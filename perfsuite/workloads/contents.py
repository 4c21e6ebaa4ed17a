"""Reads a program's file or a service's reply as its kind is compared."""

import contextlib
import io
import json
from typing import Any

from perfsuite.sdk import CaseError, import_library
from perfsuite.sdk.samples.folders import IMAGES, SUFFIXES

_MOST_LINES = 100_000  # A longer text is compared as a whole.


def by_kind(content: bytes, suffix: str = "") -> Any:
    """Give arrays, pixels and JSON as values, which the tolerance applies to, and the rest as is.

    A text is split into lines, so that a difference has a place, and a line can be left out.
    """
    if suffix in (".npy", ".npz"):
        return _arrays(content)
    if suffix in SUFFIXES[IMAGES]:
        return _pixels(content)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(content)
    if b"\0" in content or content.count(b"\n") > _MOST_LINES:
        return content
    lines = content.decode(errors="backslashreplace").split("\n")
    return {"line": {number: _line(line) for number, line in enumerate(lines, 1)}}


def _line(text: str) -> Any:
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _arrays(content: bytes) -> Any:
    np = import_library("numpy", error=CaseError)
    try:
        found = np.load(io.BytesIO(content), allow_pickle=False)
        return found if isinstance(found, np.ndarray) else dict(found)
    except Exception:  # numpy's, zipfile's or zlib's. What is no array is compared exactly.
        return content


def _pixels(content: bytes) -> Any:
    np = import_library("numpy", error=CaseError)
    images = import_library("PIL.Image", extra="media", error=CaseError)
    try:
        image = images.open(io.BytesIO(content))
        if getattr(image, "n_frames", 1) > 1:
            return content
        pixels = np.asarray(image.convert("RGBA") if image.mode == "P" else image)
    except OSError:
        return content
    # float16 holds a byte exactly, and its tolerance allows for a pixel that was rounded otherwise.
    return pixels.astype("float16" if pixels.dtype == "uint8" else "float32")
