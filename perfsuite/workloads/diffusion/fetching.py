"""Where a pipeline's files come from: a seed, a folder or the Hub."""

import glob
from collections.abc import Callable
from functools import partial
from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, import_library
from perfsuite.workloads import hub
from perfsuite.workloads.diffusion.families import DECODER
from perfsuite.workloads.diffusion.options import ONNX, DiffusionOptions
from perfsuite.workloads.diffusion.source import INDEX, Source
from perfsuite.workloads.diffusion.survey import IncompleteError, Needs, survey
from perfsuite.workloads.hub import read_json

_SMALL_FILES = [INDEX, *(f"*/*.{suffix}" for suffix in ("json", "txt", "model"))]


def describe(options: DiffusionOptions) -> str:
    if options.is_seeded:
        return f"seeded, {options.weights}"
    return options.facts.hub_id if options.weights == "hub" else options.weights


def fetch(options: DiffusionOptions, needs: Needs, context: Context) -> Source:
    model, look = describe(options), partial(survey, options=options, needs=needs)
    folder = _seeded(options, context) if options.is_seeded else hub.local_folder(model, context)
    if folder and folder.is_file():
        raise CaseError(
            f"{model} is one file, and `weights` needs a pipeline's folder. "
            "diffusers makes one with from_single_file and save_pretrained."
        )
    try:
        return look(folder) if folder else _from_hub(model, options, look, context)
    except IncompleteError as lack:
        raise CaseError(f"{model} is not a whole {options.family} pipeline: it {lack}.") from None


def _from_hub(
    model: str, options: DiffusionOptions, look: Callable[..., Source], context: Context
) -> Source:
    """A cached copy comes first, so that a run needs no network and weights stay as they were."""
    revision, cached, lack = options.revision, None, None
    if folder := hub.cached_folder(model, revision, INDEX):
        revision = folder.name  # what it lacks must come from the same commit
        try:
            cached = look(folder)
        except IncompleteError as error:
            lack = error
    if cached and _is_what_was_asked(cached, options):
        return cached
    try:
        on_hub = hub.list_files(model, revision, key="weights")
    except CaseError as error:
        if cached:
            return cached
        if lack:
            raise CaseError(
                f"the cached copy of {model} {lack}, and the Hub cannot be reached "
                f"({hub.cause(error)}). Run once with access to it."
            ) from error
        raise
    if INDEX not in on_hub:
        raise IncompleteError(f"lacks {INDEX}")
    folder = hub.download(model, revision, _SMALL_FILES, context, key="weights")
    for _ in ("the weights", "the data that an ONNX model names"):
        source = look(folder, on_hub=on_hub)
        absent = [p for name in source.weights for p in source.weight_files(name) if not p.exists()]
        if patterns := [glob.escape(path.relative_to(folder).as_posix()) for path in absent]:
            hub.download(model, folder.name, patterns, context, key="weights")
    return look(folder)


def _is_what_was_asked(cached: Source, options: DiffusionOptions) -> bool:
    """If not, only the Hub knows whether the repository has better files than the cache."""
    if cached.is_onnx:
        return options.variant == ONNX or DECODER in read_json(cached.folder / INDEX)
    return not options.variant or all(w.variant for w in cached.weights.values())


def _seeded(options: DiffusionOptions, context: Context) -> Path:
    def write(folder: Path) -> None:
        import_library("diffusers", extra="diffusion", error=CaseError)
        from perfsuite.workloads.diffusion.seeded import write_pipeline

        context.emit("progress", f"making {options.weights} {options.family} weights")
        write_pipeline(folder, options.family, options.weights)

    # No library's version: a seed need not give the same weights under another, so all share one.
    code = digest_files(Path(__file__).with_name(f"{n}.py") for n in ("seeded", "architectures"))
    return context.cache.fetch("pipelines", [options.family, options.weights, code], write)
