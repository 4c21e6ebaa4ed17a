"""Works out which of a pipeline's files a job needs, and finds them or says what is lacking."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from perfsuite.base.files import is_lfs_pointer
from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion import onnx_parts
from perfsuite.workloads.diffusion.families import (
    CHECKER,
    DECODER,
    DENOISER,
    T5_OF_SD3,
    TEXT_ENCODERS,
)
from perfsuite.workloads.diffusion.options import LATENT, ONNX, PIPELINE, DiffusionOptions
from perfsuite.workloads.diffusion.source import (
    CONFIG,
    INDEX,
    ONNX_FILE,
    Source,
    Weights,
    preference,
    tokenizer_of,
    torch_weights,
)
from perfsuite.workloads.hub import read_json

# With none of these, transformers makes a tokenizer that knows no word.
_VOCABULARIES = (
    ["tokenizer.json"],
    ["spiece.model"],
    ["tokenizer.model"],
    ["vocab.json", "merges.txt"],
)


@dataclass(frozen=True)
class Needs:
    encoders: list[str]  # their configurations and tokenizers
    weights: list[str]


def needs_of(options: DiffusionOptions, supplied: Collection[str], *, whole: bool) -> Needs:
    """Name the parts to download and require. An engine that loads it `whole` needs every model."""
    facts = options.facts
    encoders = [name for name in facts.text_encoders if options.t5 or name != T5_OF_SD3]
    is_guided = facts.takes_negative and options.guidance_scale > 1
    encodes = "prompt_embeds" not in supplied or (
        is_guided and "negative_prompt_embeds" not in supplied
    )
    if not (encodes or whole):
        encoders = []
    if options.component != PIPELINE:
        return Needs(encoders, [options.component])
    decoder = [DECODER] if whole or options.output_type != LATENT else []
    checker = [CHECKER] if options.safety_checker and not options.is_seeded else []
    return Needs(encoders, [*encoders, DENOISER, *decoder, *checker])


class IncompleteError(CaseError):
    """Its text goes on from "it", as in "lacks vae/config.json"."""


def survey(
    folder: Path, options: DiffusionOptions, needs: Needs, on_hub: Collection[str] = ()
) -> Source:
    """`on_hub` are the files that could still be downloaded into the folder."""
    return _Survey(folder, options, on_hub).source(needs)


class _Survey:
    def __init__(self, folder: Path, options: DiffusionOptions, on_hub: Collection[str]) -> None:
        self._folder = folder
        self._options = options
        self._on_hub = [folder / PurePosixPath(name) for name in on_hub]

    def source(self, needs: Needs) -> Source:
        self._require(self._folder, [INDEX])
        index, options = read_json(self._folder / INDEX), self._options
        self._check_family(index)
        encoders = self._encoders(index, needs)
        source = Source(self._folder, options.family, False, encoders, {})
        models = [name for name in source.part_names() if name in needs.weights]
        source = dataclasses.replace(source, is_onnx=self._is_onnx(source, models))
        loaded = [*models, CHECKER] if CHECKER in needs.weights else models
        weights = {name: self._weights(source, name) for name in loaded}
        source = dataclasses.replace(source, weights=weights)
        if options.variant not in (None, ONNX, *source.variants):
            found = {w.variant for name in models for w in self._whole_copies(source.part(name))}
            others = ", ".join(sorted(each or "the plain weights" for each in found))
            raise IncompleteError(f"has no variant {options.variant}, only {others}")
        for part, names in self._small_files(source):
            self._require(part, names)
        for path in filter(Path.is_file, (source.part(n) / CONFIG for n in source.part_names())):
            read_json(path)  # or a library would meet it, and raise its own kind of error
        return source

    def _check_family(self, index: dict[str, Any]) -> None:
        family = self._options.facts
        expected = {family.denoiser_folder: family.denoiser, **family.text_encoders}
        for name in ("unet", "transformer", *TEXT_ENCODERS):
            saved = _saved_class(index, name)
            is_exported = name in expected and str(saved).startswith(("Onnx", "ORT"))
            if saved and saved != expected.get(name) and not is_exported:
                raise CaseError(
                    f"{self._folder} holds a {index.get('_class_name')}, whose {name} is a "
                    f"{saved}. {self._options.family} has {expected.get(name, 'none')}. "
                    "Check `family`."
                )

    def _encoders(self, index: dict[str, Any], needs: Needs) -> list[str]:
        """The index tells one that was saved without an encoder from one that has lost it."""
        options = self._options
        absent = [name for name in needs.encoders if not _saved_class(index, name)]
        for name in absent:
            if name == options.component or not (name == T5_OF_SD3 or options.embeddings):
                raise CaseError(
                    f"{self._folder} holds a {index.get('_class_name')} with no {name}, "
                    f"which {options.family} needs. Check `family`."
                )
        return [name for name in needs.encoders if name not in absent]

    def _is_onnx(self, source: Source, models: list[str]) -> bool:
        """Where there are both, torch's weights serve every engine."""
        if self._options.variant:
            return self._options.variant == ONNX
        if any(self._copies(source.part(name)) for name in models):
            return False
        as_onnx = dataclasses.replace(source, is_onnx=True)
        has_no_vae = not (self._folder / "vae").is_dir()
        has_graph = any(ONNX_FILE in self._names(as_onnx.part(name)) for name in models)
        return has_graph or (has_no_vae and as_onnx.part(DECODER).is_dir())

    def _weights(self, source: Source, name: str) -> Weights:
        part, options = source.part(name), self._options
        if source.is_onnx and (name != CHECKER or not self._whole_copies(part)):
            self._require(part, [ONNX_FILE])
            is_here = ONNX_FILE in self._here(part)  # if not, a later survey finds its data
            data = onnx_parts.external_data(part / ONNX_FILE) if is_here else []
            self._require(part, data)
            return Weights([ONNX_FILE, *data], ONNX_FILE)
        here, asked = self._here(part), None if source.is_onnx else options.variant
        usable = [w for w in self._whole_copies(part) if not asked or w.variant in (asked, None)]
        if usable:
            return min(usable, key=lambda each: preference(each, here, asked, options.dtype))
        if others := ", ".join(sorted({str(each.variant) for each in self._whole_copies(part)})):
            raise IncompleteError(f"has no variant {asked} of {part.name}, only {others}")
        for begun in torch_weights(part, {path.name for path in part.glob("*") if path.is_file()}):
            self._require(part, begun.files)
        hint = " (`t5 = false` runs without it)" if name == T5_OF_SD3 else ""
        raise IncompleteError(f"lacks the weights of {part.name}{hint}")

    def _small_files(self, source: Source) -> Iterator[tuple[Path, list[str]]]:
        for name in [] if source.is_onnx else source.part_names():
            yield source.part(name), [CONFIG]
        for tokenizer in (self._folder / tokenizer_of(name) for name in source.encoders):
            names = self._names(tokenizer)
            whole = (each for each in _VOCABULARIES if names.issuperset(each))
            begun = (each for each in _VOCABULARIES if any((tokenizer / n).exists() for n in each))
            yield tokenizer, next(itertools.chain(whole, begun, _VOCABULARIES))
            yield tokenizer, ["tokenizer_config.json"]
        yield self._folder / "scheduler", ["scheduler_config.json"]
        if self._options.family == "upscaler":
            yield self._folder / "low_res_scheduler", ["scheduler_config.json"]
        if checker := source.weights.get(CHECKER):
            yield source.part(CHECKER), [] if checker.is_onnx else [CONFIG]
            yield self._folder / "feature_extractor", ["preprocessor_config.json"]

    def _copies(self, part: Path) -> list[Weights]:
        return list(torch_weights(part, self._names(part)))

    def _whole_copies(self, part: Path) -> list[Weights]:
        names = self._names(part)
        return [each for each in self._copies(part) if names.issuperset(each.files)]

    def _here(self, part: Path) -> set[str]:
        return {p.name for p in part.glob("*") if p.is_file() and not is_lfs_pointer(p)}

    def _names(self, part: Path) -> set[str]:
        return self._here(part) | {path.name for path in self._on_hub if path.parent == part}

    def _require(self, part: Path, names: list[str]) -> None:
        for path in (part / name for name in names):
            shown = path.relative_to(self._folder)
            if is_lfs_pointer(path):
                raise IncompleteError(f"has a Git LFS pointer for {shown} (run `git lfs pull`)")
            if not path.is_file() and path not in self._on_hub:
                raise IncompleteError(f"lacks {shown}")


def _saved_class(index: dict[str, Any], name: str) -> str | None:
    entry = index.get(name)
    return entry[-1] if isinstance(entry, list) and entry else None
