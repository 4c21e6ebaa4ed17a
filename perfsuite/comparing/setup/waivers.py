"""The waivers that HEAD's matrix has and the base's lacks."""

import os
from collections import Counter

from perfsuite.base.text import decode_text
from perfsuite.environments.checkouts import Checkouts, Tree
from perfsuite.environments.git import ask_git
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.load import waivers_in
from perfsuite.matrix.waivers import as_stored, naming, new_waivers
from perfsuite.results.records import StoredWaiver
from perfsuite.verdict.waivers import cost_of


def waivers_between(
    base: Tree, head: Tree, job: Matrix, checkouts: Checkouts
) -> list[StoredWaiver]:
    if not job.waivers:
        return []
    path = base.matrix_path
    text = decode_text(path.read_bytes()) if path.is_file() else ""
    if not head.matrix_path.exists():
        # The working tree's matrix serves, and what it has accepted before was for other changes.
        text = ask_git(job.root, "show", f"HEAD:./{job.path.name}") or ""
    spent = as_stored(waivers_in(text))
    found = new_waivers(spent, as_stored(job.waivers))
    checkouts.warnings += [
        f"the waiver for {each.cases!r} names no case"
        for each in found
        if not any(naming([each], [case.id, *case.tags]) for case in job.cases)
    ]
    costs = Counter(cost_of(each.metric) for each in found if each.up_to)
    if base.commit is None or checkouts.repository is None or max(costs.values(), default=0) < 2:
        return found
    return _with_commits(found, spent, f"{base.commit}..{head.commit or 'HEAD'}", head)


def _with_commits(
    waivers: list[StoredWaiver], spent: list[StoredWaiver], span: str, head: Tree
) -> list[StoredWaiver]:
    """Find each waiver's commit, along first parents so that a merged branch is one change."""
    name = f"./{head.matrix_path.name}"
    dated: list[StoredWaiver] = []
    commits = ask_git(head.root, "rev-list", "--first-parent", "--reverse", span, "--", name)
    for commit in (commits or "").split():
        text = decode_text(os.fsencode(ask_git(head.root, "show", f"{commit}:{name}") or ""))
        by_then = new_waivers([*spent, *dated], as_stored(waivers_in(text)))
        later = new_waivers(by_then, waivers)
        dated += [w.model_copy(update={"commit": commit}) for w in new_waivers(later, waivers)]
        waivers = later
    return dated + waivers
