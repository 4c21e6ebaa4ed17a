"""What a change to the matrix lets through that its base did not."""

import math
from dataclasses import replace

from perfsuite.matrix.case import Case

# Less of any of these could leave a regression unseen or undecided.
_EFFORTS = ("compare_time", "min_time", "min_samples", "max_warmup")
_FINEST_FIRST = ("float32", "float16", "bfloat16", "int8", "int4")


def measured_for_both(base: Case, head: Case) -> Case:
    """Give HEAD's case, set to measure all that either side judges, as long as either asks."""
    efforts = {key: max(getattr(each.settings, key) for each in (base, head)) for key in _EFFORTS}
    more = base.judged_figures - head.judged_figures
    return replace(head, settings=replace(head.settings, **efforts), judged_by_base=more)


def loosened(base: Case, head: Case) -> list[str]:
    old, new = base.settings, head.settings
    found = []
    if new.threshold > old.threshold:
        found.append(f"threshold from {old.threshold * 100:g}% to {new.threshold * 100:g}%")
    if new.ceiling > old.ceiling:
        found.append(f"ceiling from {old.ceiling * 100:g}% to {new.ceiling * 100:g}%")
    floors = [key for key in vars(new) if key.endswith(("_floor", "_threshold"))]
    found += [name for name in floors if getattr(new, name) > getattr(old, name)]
    found += [name for name in _EFFORTS if getattr(new, name) < getattr(old, name)]
    for name in ("rtol", "atol", "kl"):
        before, after = getattr(old.tolerance, name), getattr(new.tolerance, name)
        # The default depends on the outputs, so a move from or to it may be a loosening.
        if before != after and (None in (before, after) or after > before):
            found.append(f"tolerance.{name} from {_shown(before)} to {_shown(after)}")
    found += [
        f"tolerance.{name}"
        for name in ("psnr", "ssim", "top1", "cosine")
        if getattr(old.tolerance, name) != getattr(new.tolerance, name)
        and (getattr(new.tolerance, name) or 0) < (getattr(old.tolerance, name) or math.inf)
    ]
    found += _loosened_precision(base.engine.traits.precision, head.engine.traits.precision)
    scores = [(each.tolerance.score, each.tolerance.better) for each in (old, new)]
    if scores[0] != scores[1] or new.tolerance.drop > old.tolerance.drop:
        found.append("tolerance.score")
    if dropped := [name for name in base.gated if name in head.metrics and name not in head.gated]:
        found.append(f"gate, which drops {', '.join(dropped)}")
    if base.repeatable and not head.repeatable:
        found.append("the output check, with repeatable = false")
    if head.is_optional and not base.is_optional:
        found.append("the engine, with optional = true")
    return found + _loosened_budgets(base, head)


def _loosened_precision(before: str | None, after: str | None) -> list[str]:
    """The default is what the server tells, so a move from or to it may be a loosening."""
    if before == after or (
        before and after and _FINEST_FIRST.index(after) < _FINEST_FIRST.index(before)
    ):
        return []
    return [f"precision from {before or 'the default'} to {after or 'the default'}"]


def _loosened_budgets(base: Case, head: Case) -> list[str]:
    found = []
    for figure, limit in base.budget.items():
        sign = -1 if base.metric_of(figure).better == "higher" else 1
        if sign * head.budget.get(figure, sign * math.inf) > sign * limit:
            found.append(f"budget.{figure}")
    return found


def _shown(value: float | None) -> str:
    return "the default" if value is None else f"{value:g}"
