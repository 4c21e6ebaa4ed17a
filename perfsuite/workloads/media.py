"""Gives an image or a sound to a transformers model through the model's own processor."""

from functools import cached_property
from pathlib import Path
from typing import Any

from perfsuite.sdk import CaseError, Context, import_library
from perfsuite.sdk.samples.folders import IMAGES, MediaFile
from perfsuite.workloads import hub


def processor_folder(model: str, revision: str | None, context: Context) -> Path:
    """Find the model's processor. A model that was cached by loading it does not have that."""
    return (
        hub.local_folder(model, context)
        or hub.cached_folder(model, revision, "preprocessor_config.json")
        or hub.download(model, revision, ["*.json"], context, key="model")
    )


class MediaProcessor:
    """Reads files with the processor in a model's folder. An unfit file raises ValueError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def inputs(self, file: MediaFile) -> dict[str, Any]:
        return dict(self._of_image(file) if file.kind == IMAGES else self._of_sound(file))

    def _of_image(self, file: str) -> Any:
        pillow, operations = _library("PIL.Image"), _library("PIL.ImageOps")
        try:
            with pillow.open(file) as image:
                upright = operations.exif_transpose(image).convert("RGB")
        except (OSError, pillow.DecompressionBombError) as error:
            raise ValueError(f"it is not a readable image: {error}") from error
        return self._for_images(images=upright, return_tensors="np")

    def _of_sound(self, file: str) -> Any:
        soundfile, wanted = _library("soundfile"), self._for_sounds.sampling_rate
        try:
            with Path(file).open("rb") as stream:
                channels, rate = soundfile.read(stream, dtype="float32", always_2d=True)
        except (OSError, soundfile.SoundFileError) as error:
            raise ValueError(f"it is not a sound that soundfile can read: {error}") from error
        mono = _library("soxr").resample(channels.mean(axis=1), rate, wanted)
        return self._for_sounds(mono, sampling_rate=wanted, return_tensors="np")

    @cached_property
    def _for_images(self) -> Any:
        return self._load("AutoImageProcessor", "images")

    @cached_property
    def _for_sounds(self) -> Any:
        return self._load("AutoFeatureExtractor", "sounds")

    def _load(self, name: str, kind: str) -> Any:
        transformers = import_library("transformers", extra="transformers", error=CaseError)
        try:
            return getattr(transformers, name).from_pretrained(
                self._folder, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise CaseError(f"{self._folder} has no processor for {kind}: {error}") from error


def _library(name: str) -> Any:
    return import_library(name, extra="media", error=CaseError)
