"""What a server tells of the model that it is to answer with."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from perfsuite.sdk import CaseError

# The fewest bytes for each weight that a precision takes. llama.cpp and Ollama keep their cache
# in float16, whatever the weights are.
_BYTES_OF_A_WEIGHT = {"float16": 1.75, "int8": 1.0, "int4": 0}
_POWERS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}
_MOST_NAMED = 5


@dataclass(frozen=True)
class ServedModel:
    name: str
    context: int | None = None  # in tokens
    size: float | None = None  # of its weights, in bytes
    weights: float | None = None

    @property
    def precision(self) -> str | None:
        if not (self.size and self.weights):
            return None
        each = self.size / self.weights
        return next(name for name, fewest in _BYTES_OF_A_WEIGHT.items() if each >= fewest)


def models_in(reply: Any, key: str = "data") -> list[dict[str, Any]] | None:
    """Read a list of models. Give None if the reply is no such list, as a server need have none."""
    try:
        return [dict(each) for each in reply.json()[key] or ()]
    except (LookupError, TypeError, ValueError):
        return None


def served_model(
    listed: list[dict[str, Any]], named: str | None, mentioned: Collection[str], otherwise: str
) -> ServedModel:
    """Choose the model that was `named`, or the only one, or else the only one `mentioned`."""
    by_name = {str(each.get("id", otherwise)): each for each in listed}
    names = [named] if named else list(by_name) or [otherwise]
    if len(names) > 1 and len(names := [n for n in names if n in mentioned]) != 1:
        shown = ", ".join(sorted(by_name)[:_MOST_NAMED]) + ", ..." * (len(by_name) > _MOST_NAMED)
        raise CaseError(
            f"the server has {len(by_name)} models: {shown}. Name one in `request.model`."
        )
    facts = by_name.get(names[0], {})
    meta = facts.get("meta") or {}
    context = facts.get("max_model_len") or meta.get("n_ctx")
    return ServedModel(names[0], context, meta.get("size"), meta.get("n_params"))


def with_ollamas_facts(model: ServedModel, tags: list[dict[str, Any]]) -> ServedModel:
    """Ollama tells the sizes only in its own list, with the weights as in "134.52M"."""
    for tag in tags:
        if tag.get("name") in (model.name, f"{model.name}:latest"):
            written = str((tag.get("details") or {}).get("parameter_size") or "")
            if written[-1:] in _POWERS:
                weights = float(written[:-1]) * _POWERS[written[-1]]
                return ServedModel(model.name, model.context, tag.get("size"), weights)
    return model
