"""The embeddings and latents that a job gives in files."""

from __future__ import annotations

from typing import Any

from perfsuite.base import paths
from perfsuite.errors import CaseError
from perfsuite.sdk import Context
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.inputs import read_array


def read_supplied(options: DiffusionOptions, context: Context) -> dict[str, Any]:
    import numpy as np

    supplied = {}
    if options.embeddings:
        path = paths.require(context.root, options.embeddings)
        try:
            supplied = dict(np.load(path, allow_pickle=False).items())
        except Exception as error:  # numpy passes on zipfile's and others' errors
            raise CaseError(f"{path} is not a readable .npz file: {error}") from error
        if "prompt_embeds" not in supplied:
            raise CaseError(f"{path} has no prompt_embeds, only: {', '.join(supplied)}")
    if options.latents:
        supplied["latents"] = read_array(paths.require(context.root, options.latents))
    return supplied
