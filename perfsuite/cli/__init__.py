"""The `perfsuite` command. Each subcommand imports what it needs only when it runs."""

import io
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence
from types import FrameType

from perfsuite.cli.arguments import build_parser
from perfsuite.cli.outputs import guard_outputs
from perfsuite.errors import PerfsuiteError, UsageError
from perfsuite.verdict.exit_codes import ExitCode


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _unwind)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        guard_outputs(arguments)
        status = int(pkgutil.resolve_name(arguments.command)(arguments))
        sys.stdout.flush()
    except PerfsuiteError as error:
        print(f"perfsuite: {error}", file=sys.stderr)
        return ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.NOT_MEASURED
    except KeyboardInterrupt as interrupt:
        print("perfsuite: interrupted", file=sys.stderr)
        return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:  # as in `perfsuite list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception:
        # Python's own status for a crash is 1, which here would mean a regression.
        traceback.print_exc()
        return ExitCode.NOT_MEASURED
    return status


def _unwind(number: int, frame: FrameType | None) -> None:
    """Let SIGTERM and SIGHUP end a run the way Ctrl-C does."""
    raise KeyboardInterrupt(number)
