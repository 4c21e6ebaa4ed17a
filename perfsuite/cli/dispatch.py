"""Runs a subcommand, which is imported only then, and turns its ending into an exit status."""

import contextlib
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from perfsuite.cli.streams import guard_streams, say
from perfsuite.errors import PerfsuiteError, UsageError
from perfsuite.verdict.exit_codes import ExitCode


def dispatch(argv: Sequence[str] | None) -> int:
    signals: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            with contextlib.suppress(ValueError):  # not the main thread
                signal.signal(number, unwind)
    guard_streams()
    try:
        return _run(argv)
    except BaseException as error:
        # An import or a validator that is interrupted may raise something else.
        if signals or isinstance(error, KeyboardInterrupt):
            say("perfsuite: interrupted")
            return 128 + (signals[0] if signals else signal.SIGINT)
        if not isinstance(error, Exception):
            raise
        return _status_of(error)


def _run(argv: Sequence[str] | None) -> int:
    import pkgutil

    from perfsuite.base.log import listening
    from perfsuite.cli.arguments import check_files, parse_arguments

    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    check_files(arguments)
    with listening(say):
        return int(pkgutil.resolve_name(arguments.handler)(arguments))


def _status_of(error: Exception) -> int:
    if isinstance(error, BrokenPipeError):  # as in `perfsuite list | head`
        return 128 + signal.SIGPIPE
    if isinstance(error, PerfsuiteError):
        say(f"perfsuite: {error}")
    else:
        import traceback

        say("".join(traceback.format_exception(error)).rstrip())
    # Python's own status for a crash is 1, which here would mean a regression.
    return ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.NOT_MEASURED
