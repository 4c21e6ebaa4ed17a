"""The command that repeats a failure."""

import re
import shlex
from collections.abc import Sequence

from perfsuite.results.comparison import Comparison
from perfsuite.verdict.exit_codes import case_exit_code

REPEAT = "To repeat it:"

_PLAIN_ID = re.compile(r"[\w.+-]+")
_MOST_EXCLUSIONS = 8
_MOST_NAMED = 3


def is_selectable(case_id: str) -> bool:
    return bool(_PLAIN_ID.fullmatch(case_id))


def expression_for(case_id: str, ids: Sequence[str]) -> str:
    """Select one case for -k. A word matches any id that holds it, so exclude the longer ones."""
    longer = [each for each in ids if each != case_id and case_id.lower() in each.lower()]
    return " and not ".join([case_id, *list(filter(is_selectable, longer))[:_MOST_EXCLUSIONS]])


def repeating(command: Sequence[str], failed: Sequence[str], ids: Sequence[str]) -> str:
    """Write the command for the first few failed cases, or else for all that `command` selects."""
    words = list(command)
    if "--" in words:  # The command that follows is its only case.
        failed = []
    if chosen := [
        expression_for(each, ids) for each in failed[:_MOST_NAMED] if is_selectable(each)
    ]:
        if "-k" in words:
            del words[words.index("-k") : words.index("-k") + 2]
        words += ["-k", " or ".join(chosen)]
    return shlex.join(["perfsuite", *words])


def repeating_comparison(comparison: Comparison, worst_first: Sequence[str]) -> str:
    """Write the command that repeats a failed comparison, or nothing if it passed."""
    failing = {case.id for case in comparison.cases if case_exit_code(case, strict=False)}
    if not (comparison.command and (failing or comparison.errors)):
        return ""
    # A case that only the base has cannot be selected, and fails only with the whole.
    failed = [] if comparison.errors else [each for each in worst_first if each in failing]
    return repeating(comparison.command, failed, worst_first)
