"""Where a pipeline's files come from: a seed, a folder or the Hub."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, import_library
from perfsuite.workloads import hub
from perfsuite.workloads.diffusion.families import DECODER, DENOISER, Family
from perfsuite.workloads.diffusion.options import SEEDED, DiffusionOptions

INDEX = "model_index.json"

_WEIGHTS = ("model", "diffusion_pytorch_model")
# Not the variants, nor the single-file checkpoints beside the folders, which are many gigabytes.
_DOWNLOADED = [
    INDEX,
    *(f"*/*.{suffix}" for suffix in ("json", "txt", "model")),
    *(f"*/{name}{shard}.safetensors" for name in _WEIGHTS for shard in ("", "-0*")),
]


@dataclass(frozen=True)
class Source:
    folder: Path
    family: Family

    @property
    def is_onnx(self) -> bool:
        return (self.folder / self.family.denoiser_folder / "model.onnx").is_file()

    def part(self, name: str) -> Path:
        if name == DECODER:
            return self.folder / (DECODER if self.is_onnx else "vae")
        return self.folder / (self.family.denoiser_folder if name == DENOISER else name)

    def part_names(self) -> list[str]:
        """A pipeline may be saved without one of its text encoders."""
        encoders = [name for name in self.family.text_encoders if self.part(name).is_dir()]
        return [*encoders, DENOISER, DECODER]

    def files(self, name: str) -> list[Path]:
        return sorted(path for path in self.part(name).glob("*") if path.is_file())

    def small_files(self) -> list[Path]:
        """All that decides the shapes of the components' inputs."""
        return sorted([self.folder / INDEX, *self.folder.glob("*/*.json")])

    def own_side(self) -> int | None:
        """The image size that the checkpoint's configuration names, if it does."""
        denoiser, vae = (
            json.loads((self.part(name) / "config.json").read_bytes())
            for name in (DENOISER, DECODER)
        )
        size = denoiser.get("sample_size")
        blocks = vae.get("block_out_channels") or vae.get("decoder_block_out_channels")
        return int(size * 2 ** (len(blocks) - 1)) if isinstance(size, int) and blocks else None

    def first_missing_file(self) -> Path | None:
        if not (self.folder / INDEX).is_file():
            return self.folder / INDEX
        for folder in map(self.part, self.part_names()):
            needed = ["config.json"]
            for listing in folder.glob("*.safetensors.index.json"):
                needed += json.loads(listing.read_bytes())["weight_map"].values()
            if not any(
                path.suffix in (".safetensors", ".bin", ".onnx") for path in folder.glob("*")
            ):
                needed.append("model.safetensors")
            if missing := [folder / name for name in needed if not (folder / name).is_file()]:
                return missing[0]
        return None


def describe(options: DiffusionOptions) -> str:
    if options.weights in SEEDED:
        return f"seeded, {options.weights}"
    return options.facts.hub_id if options.weights == "hub" else options.weights


def fetch(options: DiffusionOptions, context: Context) -> Source:
    if options.weights in SEEDED:
        return Source(_seeded(options, context), options.facts)
    model = describe(options)
    folder = hub.local_folder(model, context)
    if folder is None:
        folder = hub.cached_folder(model, options.revision, INDEX)
        if folder is None or Source(folder, options.facts).first_missing_file():
            folder = hub.download(model, options.revision, _DOWNLOADED, context, key="weights")
    source = Source(folder, options.facts)
    if missing := source.first_missing_file():
        raise CaseError(
            f"{model} is not a whole {options.family} pipeline: it lacks "
            f"{missing.relative_to(folder)}. Check `family`, or save it with save_pretrained."
        )
    return source


def _seeded(options: DiffusionOptions, context: Context) -> Path:
    def write(folder: Path) -> None:
        import_library("diffusers", extra="diffusion", error=CaseError)
        from perfsuite.workloads.diffusion.seeded import write_pipeline

        context.emit("progress", f"making {options.weights} {options.family} weights")
        write_pipeline(folder, options.family, options.weights)

    # No library's version: a seed need not give the same weights under another, so all share one.
    code = digest_files(Path(__file__).with_name(f"{n}.py") for n in ("seeded", "architectures"))
    return context.cache.fetch("pipelines", [options.family, options.weights, code], write)
