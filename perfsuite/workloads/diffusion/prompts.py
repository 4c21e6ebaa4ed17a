"""The default prompts, and which texts each call gets."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfsuite.workloads.diffusion.options import DiffusionOptions

PROMPTS = (
    "a lighthouse keeper's kitchen at dawn, oil on canvas",
    "a fox asleep on a pile of old maps",
    "a tram crossing a flooded square at night, long exposure",
    "close-up of frost on a red bicycle bell",
    "a paper city built inside an open suitcase",
    "two herons arguing over a teapot, ink drawing",
    "a greenhouse on the moon, wide angle",
    "a bowl of noodles seen from above, soft window light",
    "an abandoned observatory covered in wisteria",
    "a brass robot mending a fishing net on a pier",
)
# The keys whose texts go with a prompt.
COMPANIONS = ("prompt_2", "prompt_3", "negative_prompt", "negative_prompt_2", "negative_prompt_3")


def texts_of_call(options: DiffusionOptions, number: int) -> dict[str, list[str]]:
    """The pipeline's arguments, each with a text for every row of the batch."""
    prompts, turn, size = options.prompt_list, number // options.batch_count, options.batch_size
    rows = [turn] * size
    if options.mix_prompts:
        rows = [(turn * size + row) % len(prompts) for row in range(size)]
    given = {"prompt": prompts, **{key: getattr(options, key) for key in COMPANIONS}}
    return {
        key: [texts if isinstance(texts, str) else texts[row] for row in rows]
        for key, texts in given.items()
        if texts is not None
    }
