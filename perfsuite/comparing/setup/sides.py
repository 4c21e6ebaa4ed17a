"""The two sides of a comparison, ready to run."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from perfsuite.comparing.account.ledger import Ledger
from perfsuite.comparing.account.unapplied import UnappliedFiles
from perfsuite.comparing.deciding.pair import CasePair, Terms
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.contender import Contender
from perfsuite.comparing.setup.lacking_files import lacking_factory_files
from perfsuite.comparing.setup.pins import Pins, in_own_environments
from perfsuite.environments.changes import describe_tree
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts, Tree
from perfsuite.environments.environment import interpreter_of
from perfsuite.environments.packages import package_changes
from perfsuite.environments.pins.files import Listed
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import PackageChange

_MODEL_FILE = re.compile(
    r".*\.(onnx([._]data)?|ort|safetensors|gguf|pt[h2]?|ckpt|bin|plan|engine|trt|vmfb|tflite|pb|h5"
    r"|keras|joblib|pkl)"
)


class Sides:
    """Builds both sides, each with its own dependencies. Its ledger covers every changed file."""

    def __init__(
        self,
        request: Request,
        checkouts: Checkouts,
        base: Contender,
        head: Contender,
        *,
        base_failure: str | None = None,
    ) -> None:
        self._request, self._host, self._base, self._head = request, checkouts.host, base, head
        trees = [base.source.tree, head.source.tree]
        self.changed_files = checkouts.changed_files(*trees)
        self.model_files = list(filter(_MODEL_FILE.fullmatch, self.changed_files))
        builders = (request.base, request.head, base.defaults, head.defaults)
        self.are_built = any(each.build for each in builders)
        self.labels = [
            side.label(
                tree.commit, None if tree.commit else describe_tree(tree.top, self._host.cache_dir)
            )
            for side, tree in zip((request.base, request.head), trees, strict=True)
        ]
        lacking = []
        if checkouts.given or head.source.matrix is None:
            commits = [tree for tree in trees if tree.commit]
            lacking = lacking_factory_files(head.job, checkouts.tree(WORKING_TREE), commits)
        sides = self.setups = self._set_up(checkouts, lacking)
        if base_failure:
            sides[0] = replace(sides[0], failure=base_failure)
        self._pins = Pins(sides, self._pin_lists, self._host)
        self.ledger = self._host.shared(partial(self._open_ledger, sides, trees))

    def pair(self, base: Case | None, head: Case, terms: Terms) -> CasePair:
        """Pair the sides for a case. This may load it, to see which packages a side needs."""

        def on_side(index: int, case: Case) -> CaseOnSide:
            return CaseOnSide(case, self._pins.side_for(index, case), self._host)

        return CasePair(on_side(0, base) if base else None, on_side(1, head), terms)

    def lister(self, index: int, family: Case) -> CaseOnSide:
        """Give a family as one side has it, to have its members listed."""
        return CaseOnSide(family, self._pins.side_with_all(index, family), self._host)

    def why_not_compared(self, trials: CaseTrials) -> str | None:
        """Tell of a change that bears on the case, and that has reached both sides or neither."""
        if not (trials.base and trials.evidence.launches):
            return None
        return self.ledger.why_not_compared(trials.case.id, trials.base, trials.head)

    def package_changes(self, base: Observations, head: Observations) -> list[PackageChange]:
        with contextlib.suppress(CaseError):  # the case reports it
            old, new = (each.subject.environment() for each in (base, head))
            overrides = [each.subject.setup.overrides.env for each in (base, head)]
            paths = [each.subject.case.engine.options.get("env", {}) for each in (base, head)]
            if (old.python, overrides[0], paths[0]) != (new.python, overrides[1], paths[1]):
                before, after = (interpreter_of(each, self._host) for each in (old, new))
                return package_changes(before, after, base.imported | head.imported)
        return []

    @property
    def _pin_lists(self) -> list[Listed]:
        return [self._base.defaults.pins, self._head.defaults.pins]

    def _set_up(self, checkouts: Checkouts, lacking: Sequence[str]) -> list[SideSetup]:
        pairs = [(self._base, self._request.base), (self._head, self._request.head)]
        sides = [each.lay_out(checkouts, wanted.overrides, lacking) for each, wanted in pairs]
        builds = [each.build(wanted) for each, wanted in pairs]
        builds = in_own_environments(builds, sides, self._pin_lists, self._head.job, self._host)
        return [
            checkouts.complete(
                side, each.source.tree, build and replace(build, changed=self.changed_files)
            )
            for side, (each, _), build in zip(sides, pairs, builds, strict=True)
        ]

    def _open_ledger(self, sides: Sequence[SideSetup], trees: Sequence[Tree]) -> Ledger:
        applied = dict.fromkeys(sides[0].built_from | sides[1].built_from, "build")
        applied |= dict.fromkeys(self._pins.files | self._pins.recipe_files, "environment")
        applied |= {os.path.relpath(tree.matrix_path, tree.top): "matrix" for tree in trees}
        # Where the matrices name the dependency files, no other counts.
        changed = self.changed_files if None in self._pin_lists else []
        unapplied = UnappliedFiles(changed, self._pins.files, sides)
        factories = self._head.factory_files() | self._base.factory_files()
        return Ledger(
            self.changed_files, sides, applied=applied, factories=factories, unapplied=unapplied
        )
