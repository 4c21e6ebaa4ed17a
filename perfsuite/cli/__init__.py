"""The `perfsuite` command. It imports nothing before it can answer Ctrl-C."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_ENDED_BY_CTRL_C = 130


def main(argv: "Sequence[str] | None" = None) -> int:
    try:
        from perfsuite.cli.dispatch import dispatch

        return dispatch(argv)
    except KeyboardInterrupt:
        return _ENDED_BY_CTRL_C
