"""The warnings with which trtexec says that it runs something else than was asked, and passes."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Up to 8.4 and in a build, the name ends at a comma. Later runs put nothing after it.
_UNSIZED = re.compile(
    r"(?:Dynamic dimensions required for input|Shape missing for input with dynamic shape"
    r"|(?P<values>Values missing for input shape tensor)): "
    r"(?P<name>.*?)(?:, but no shapes were provided\. )?Automatically "
)
_IGNORED = re.compile(
    "Disabling BuilderFlag|has been (ignored|disabled|clipped)|Ignored --|have no effect"
    "|without using CUDA graph"
)
_OF_THE_LIBRARY = "[TRT]"
_SAYS_NOTHING_OF_THE_TIMES = re.compile(r"^(If|Add|Consider) |deprecated")


def objection(warning: str) -> str | None:
    """Why no figure may come from a run that printed this."""
    if unsized := _UNSIZED.match(warning):
        name = unsized["name"]
        as_values = f"--optShapes={name}:2x3 in build_arguments, and --shapes in arguments"
        if unsized["values"]:
            return f"trtexec would set the shape tensor {name!r} to ones. Give it {as_values}."
        return (
            f"trtexec would set the dynamic axes of input {name!r} to 1. Set inputs.{name}.shape, "
            f"or if it is a shape tensor, give its values as in {as_values}."
        )
    if _IGNORED.search(warning) and not warning.startswith(_OF_THE_LIBRARY):
        return f"trtexec could not use an option that it was given: {warning}"
    return None


def remarks(warnings: Iterable[str]) -> list[str]:
    """The other warnings that bear on a timed run, without figures that differ in each."""
    return [
        f"trtexec: {each.partition(', with coefficient')[0]}"
        for each in warnings
        if not (each.startswith(_OF_THE_LIBRARY) or _SAYS_NOTHING_OF_THE_TIMES.search(each))
    ]
