"""Users' text, on its way in and out. For the parent only."""

import errno
import io
import math
import re
from typing import TYPE_CHECKING, BinaryIO

from perfsuite.masking import mask

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# What editors, spreadsheets and PowerShell write. Any bytes are valid in the last.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_CHUNK_BYTES = 2**20


def decoded(data: bytes) -> "CharsetMatch":
    from charset_normalizer import from_bytes

    # With no text to judge by, the first valid encoding wins, and UTF-8 is never taken for another.
    return from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    )[0]


def decode_text(data: bytes) -> str:
    """With line ends made `\\n`."""
    return io.StringIO(str(decoded(data)), newline=None).read().lstrip("\ufeff")


def read_text(stream: BinaryIO, most_bytes: int) -> str:
    """Raises OSError past the limit. It counts as it reads, because a pipe has no size."""
    limit = f"{most_bytes // 2**30} GiB" if most_bytes >= 2**30 else f"{most_bytes // 2**20} MiB"
    too_large = OSError(errno.EFBIG, f"it may hold {limit} at most")
    if stream.seekable():
        start = stream.tell()
        if stream.seek(0, io.SEEK_END) - start > most_bytes:
            raise too_large
        stream.seek(start)
    data = bytearray()
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            data += chunk
            if len(data) > most_bytes:
                raise too_large
        return decode_text(bytes(data))
    except MemoryError:
        data.clear()
        raise OSError(
            errno.ENOMEM, f"it does not fit in memory; it may hold {limit} at most"
        ) from None


def printable(text: str) -> str:
    """Users' names and messages must not steer the terminal or GitHub's runner, nor leak."""
    text = mask(re.sub(r"\x1b\[[0-9;]*m", "", text))
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", "?", text)
    return re.sub(r"(?m)^(?:[^\S\n]|[\u200b-\u200f\u2060\ufeff])*:(?=:)|##(?=\[)", r"\g<0> ", text)
