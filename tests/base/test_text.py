import contextlib
import io
import os
import re
import threading

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from perfsuite.base.text import decode_text, printable, read_text
from perfsuite.report.terminal import render_table

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"))


@given(TEXT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.sampled_from("nrw"))
def test_unicode_reads_as_it_was_written(text, encoding, ends):
    saved = text.replace("\n", {"n": "\n", "r": "\r", "w": "\r\n"}[ends])
    assert decode_text(saved.encode(encoding)) == text


@given(st.text("abc \n=é€“”ß±", min_size=1))
def test_so_does_windows_1252(text):
    saved = text.encode("cp1252")
    assume(saved.decode(errors="replace").encode() != saved or saved.isascii())
    assert decode_text(saved) == text


@given(st.binary())
def test_any_bytes_give_text(data):
    assert isinstance(decode_text(data), str)


def test_the_limit_holds_for_a_file_and_for_a_pipe_that_never_ends():
    assert read_text(io.BytesIO(b"x" * 2**20), 2**20) == "x" * 2**20
    with pytest.raises(OSError, match="1 MiB at most"):
        read_text(io.BytesIO(b"x" * (2**20 + 1)), 2**20)
    out, into = os.pipe()

    def flood():
        with contextlib.suppress(BrokenPipeError):
            while os.write(into, b" " * 2**16):
                pass

    (writer := threading.Thread(target=flood)).start()
    with os.fdopen(out, "rb") as pipe, pytest.raises(OSError, match="1 MiB at most"):
        read_text(pipe, 2**20)
    writer.join()
    os.close(into)


@given(
    st.lists(
        st.sampled_from([*"\n\r\x0b\x85\u2028\u2029\u200b\u3000 :x", "::error::", "##[", "\x1b[0m"])
    ),
    st.integers(12, 30),
)
def test_no_line_is_one_that_github_would_act_on(parts, width):
    text = "".join(parts)
    for shown in (printable(text), render_table(["case", "v"], [[f"a{text}", "ok"]], width=width)):
        assert not any(re.match(r"[\s\u200b]*::|.*##\[", line) for line in shown.splitlines())
