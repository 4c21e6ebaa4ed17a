"""onnxruntime's errors, without the C++ around what they say."""

import re

_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S*\.(cc|h|cu):\d+ .*?\)( const)?( \[with .*?\])? (?=[^\s,)])"
)
_LONGEST = 1500


def plain_words(error: Exception) -> str:
    text = _CLUTTER.sub("", " ".join(str(error).split()))
    return text if len(text) < _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"


def lacks_an_operator(error: Exception) -> bool:
    return "is not a registered function/op" in str(error)
