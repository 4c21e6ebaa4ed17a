"""`perfsuite trtexec parse`."""

import dataclasses
import json
import sys
from argparse import Namespace

from perfsuite.base.text import read_text
from perfsuite.cli.streams import show
from perfsuite.engines.trtexec import log as trtexec_log
from perfsuite.errors import UsageError
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import ExitCode

MAX_BYTES = 256 * 2**20


def parse(arguments: Namespace) -> ExitCode:
    try:
        with sys.stdin.buffer if str(arguments.log) == "-" else arguments.log.open("rb") as stream:
            log = trtexec_log.parse(read_text(stream, MAX_BYTES))
    except OSError as error:
        raise UsageError(f"cannot read {arguments.log}: {error.strerror}") from None
    write_json(arguments.json, dataclasses.asdict(log))
    show(json.dumps(dataclasses.asdict(log), indent=1))
    return ExitCode.PASSED if log.metrics and log.status != "failed" else ExitCode.NOT_MEASURED
