"""The embeddings and latents that a job gives in files."""

from typing import Any

from perfsuite.base import paths
from perfsuite.errors import CaseError
from perfsuite.sdk import Context
from perfsuite.sdk.samples.folders import read_array, read_arrays
from perfsuite.workloads.diffusion.options import DiffusionOptions


def read_supplied(options: DiffusionOptions, context: Context) -> dict[str, Any]:
    supplied = {}
    if options.embeddings:
        path = paths.require(context.root, options.embeddings)
        supplied = read_arrays(path)
        if "prompt_embeds" not in supplied:
            raise CaseError(f"{path} has no prompt_embeds, only: {', '.join(supplied)}")
    if options.latents:
        supplied["latents"] = read_array(paths.require(context.root, options.latents))
    return supplied
