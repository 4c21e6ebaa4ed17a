"""What a record means, and how it outlives an error."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from perfsuite.errors import ResultsError
from perfsuite.results.comparison import Comparison
from perfsuite.results.records import Run
from perfsuite.verdict.exit_codes import ExitCode, compare_exit_code, run_exit_code

R = TypeVar("R")


def exit_code(record: Run | Comparison, *, strict: bool = False) -> ExitCode:
    """Return the status with which the command would end: 0 if it passed."""
    if isinstance(record, Comparison):
        return compare_exit_code(record, strict=strict)
    if record.shard and record.complete and not record.cases:
        return ExitCode.PASSED  # there are more shards than cases
    unfinished = () if record.complete else ("error",)
    return run_exit_code({*(case.status for case in record.cases), *unfinished})


def recorded(
    work: Callable[[], object], record: Callable[[bool], R], save: Callable[[R], object]
) -> R:
    """Save the record however the work ends, and attach it to any error as `record`."""
    try:
        work()
    except BaseException as error:
        partial = vars(error)["record"] = record(False)
        with suppress(ResultsError):
            save(partial)
        raise
    return saved(record(True), save)


def saved(record: R, save: Callable[[R], object]) -> R:
    try:
        save(record)
    except ResultsError as error:
        vars(error)["record"] = record
        raise
    return record
