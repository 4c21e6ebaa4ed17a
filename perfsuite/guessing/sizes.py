"""Sizes for a model's dynamic axes. An axis has one size in all the inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perfsuite.guessing.uses import Graph, Use
from perfsuite.sdk import TensorType
from perfsuite.workloads.axes import names_in

Axes = list[int | str]


@dataclass(frozen=True)
class Kind:
    """The axes of one kind change together, so that inputs keep fitting each other."""

    why: str
    sizes: tuple[int, ...]  # the likeliest first


BATCH = Kind("the batch", (1, 2))
LENGTH = Kind("a length", (64, 16, 3, 1, 128, 256, 512, 2, 4, 8))
PAST = Kind("the tokens in the cache", (64, 16, 1))
_STEP = Kind("the new tokens, beside a cache", (1, 16))
_AUDIO = Kind("a second of audio", (16_000, 512, 48_000))
_CHANNELS = Kind("an image's channels", (3, 1, 4))
_SIDE = Kind("an image's side", (224, 256, 640, 512, 64, 32, 1024))
_DEPTH = Kind("a volume's side", (32, 64, 16, 96))

_NO_NAME = re.compile(r"(?i)\?|none|-1|unk|unknown|dynamic|")
_BY_NAME = {
    r"batch|^(n|b|bs)$": BATCH,
    r"past|cache|kv": PAST,
    r"height|width|^[hw]$": _SIDE,
    r"channel|^c$": _CHANNELS,
    r"samples|audio|wav": _AUDIO,
    r"seq|len|token|time|frame|phoneme": LENGTH,
}
# Axes as optimum names them, with the keys of a transformers config that size them.
_IN_CONFIG = {
    r"feature_size|mel": ("num_mel_bins",),
    r"num_channels": ("num_channels",),
    r"height|width": ("image_size", "sample_size"),
    r"heads": ("num_key_value_heads", "num_attention_heads"),
    r"hidden": ("hidden_size", "d_model"),
}
_UNRANKED: tuple[Axes, ...] = ([1, 64], [1, 3, 224, 224], [64], [1, 64, 64], [])
_ELEMENTS = 3  # of a sequence


class Sizes:
    def __init__(
        self, signature: Mapping[str, TensorType], graph: Graph, config: Mapping[str, Any]
    ) -> None:
        """`config` is that of transformers, if one lies beside the model."""
        self._graph, self._config = graph, config
        self._named = {a for t in signature.values() for a in t.shape if isinstance(a, str)}
        self.params: dict[str, Kind] = {}
        # Of each input, with a kind in place of an axis that has no name.
        self.axes = {
            name: [self._axis(name, tensor, index) for index in range(len(tensor.shape))]
            for name, tensor in signature.items()
        }
        self._fit_to_cache()

    def kinds(self) -> list[Kind]:
        unnamed = (axis for axes in self.axes.values() for axis in axes if isinstance(axis, Kind))
        return list(dict.fromkeys([*self.params.values(), *unnamed]))

    def whole_shapes(self, name: str) -> list[Axes]:
        """The shapes to try for an input that declares none."""
        if name not in self._graph.unranked:
            return []
        if (element := self._graph.sequences.get(name)) is not None:
            return [[_ELEMENTS, *(size or 4 for size in element)]]
        first = [_ELEMENTS] * (name in self._graph.sequences)
        return [[*first, *shape] for shape in _UNRANKED]

    def _axis(self, name: str, tensor: TensorType, index: int) -> int | str | Kind:
        axis = tensor.shape[index]
        if isinstance(axis, int):
            return axis
        if axis is None or _NO_NAME.fullmatch(axis):
            return self._kind(name, "", tensor, index)
        parts = names_in(axis)
        if self._named.isdisjoint(parts):  # as "batch-size", which is no difference
            parts = [axis]
        for part in parts:
            if part == axis or part not in self._named:
                kind = self._kind(name, part, tensor, index)
                if part not in self.params or len(kind.sizes) == 1:
                    self.params[part] = kind
        return axis

    def _kind(self, name: str, axis: str, tensor: TensorType, index: int) -> Kind:
        rank, axis = len(tensor.shape), axis.lower()
        for use in self._graph.uses.get(name, ()):
            if size := _by_weights(use, index, rank):
                return Kind(f"what its {use.operator} takes", (size,))
        if size := self._by_config(name, axis, index):
            return Kind("from config.json", (size,))
        for pattern, kind in _BY_NAME.items():
            if re.search(pattern, axis):
                is_sound = kind is LENGTH and re.search(r"input_values|audio|wav", name.lower())
                return _AUDIO if is_sound and rank == 2 and "float" in tensor.dtype else kind
        # A recurrent layer's state has its layers first, and then the batch.
        is_a_state = rank == 3 and re.search(r"(^|_)(state|[hc][\dnx]?)($|_)", name.lower())
        is_layered = is_a_state and isinstance(tensor.shape[0], int)
        return BATCH if is_layered and index == 1 else _by_position(tensor, index)

    def _by_config(self, name: str, axis: str, index: int) -> int | None:
        if (name, index) == ("input_features", 2) and "max_source_positions" in self._config:
            return 2 * int(self._config["max_source_positions"])  # its convolutions halve them
        keys = [key for words, keys in _IN_CONFIG.items() if re.search(words, axis) for key in keys]
        return next((size for size in map(self._config.get, keys) if type(size) is int), None)

    def _fit_to_cache(self) -> None:
        """With a cache, a call is one step, and its mask covers the past too."""
        past = next((name for name, kind in self.params.items() if kind is PAST), None)
        tokens = next((self.axes[k] for k in self.axes if re.search("ids|embeds|tokens", k)), [])
        if past is None or len(tokens) < 2 or isinstance(step := tokens[1], Kind) or step == past:
            return
        if isinstance(step, str) and step in self.params:
            self.params[step] = _STEP
        for name, axes in self.axes.items():
            last = axes[-1] if axes else None
            is_free = isinstance(last, Kind) or (last in self.params and last not in (step, past))
            if is_free and re.search(r"^(attention_|attn_)?mask$", name):
                axes[-1] = f"{past} + {step}"
                if isinstance(last, str) and all(last not in each for each in self.axes.values()):
                    del self.params[last]


def _by_weights(use: Use, index: int, rank: int) -> int | None:
    weights = use.inputs[1] if use.slot == 0 and use.keeps_shape and use.inputs[1:] else None
    if not weights or len(weights) < 2:
        return None
    if use.operator == "Conv" and index == 1:
        return (weights[1] or 0) * use.integers.get("group", 1)
    if use.operator == "MatMul" and index == rank - 1:
        return weights[-2]
    if use.operator == "Gemm" and index == 1 and not use.integers.get("transA"):
        return weights[use.integers.get("transB", 0)]
    return None


def _by_position(tensor: TensorType, index: int) -> Kind:
    rank = len(tensor.shape)
    if index == 0 and rank > 1:
        return BATCH
    if rank < 4:
        return LENGTH
    if index == 1 and tensor.shape[-1] not in (1, 3):
        return _CHANNELS
    return _SIDE if rank == 4 else _DEPTH
