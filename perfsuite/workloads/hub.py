"""A model's folder, from the user's disk or the Hugging Face Hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from perfsuite.base import paths
from perfsuite.errors import CaseError
from perfsuite.sdk import UNDER_TEST, Context, Doc, PathText, WorkloadOptions, import_library
from perfsuite.workloads.traffic import TrafficOptions

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference


@dataclass(frozen=True, kw_only=True)
class ModelOptions(TrafficOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = WorkloadOptions.NOT_IN_FINGERPRINT | {"revision"}

    model: Annotated[
        PathText, UNDER_TEST, Doc("A hub id, or a folder relative to the matrix file.")
    ]
    revision: Annotated[str | None, UNDER_TEST, Doc("A branch, tag or commit on the Hub.")] = None


def local_folder(model: str, context: Context) -> Path | None:
    """The model's folder if it needs no download."""
    if paths.find(context.root, model) or not _HUB_ID.fullmatch(model):
        return paths.require(context.root, model)
    return None


def cached_folder(model: str, revision: str | None, marker: str) -> Path | None:
    hub = import_library("huggingface_hub", extra="transformers", error=CaseError)
    found = hub.try_to_load_from_cache(model, marker, revision=revision)
    return Path(found).parent if isinstance(found, str) else None


def cached_snapshot(model: str, revision: str | None) -> Path | None:
    folder = cached_folder(model, revision, "config.json")
    return folder if folder and weight_files(folder) else None


def list_files(model: str, revision: str | None, *, key: str) -> list[str]:
    """`key` is the option that named the model."""
    from huggingface_hub import HfApi

    try:
        return list(HfApi().list_repo_files(model, revision=revision))
    except Exception as error:  # the hub passes on its HTTP client's errors too
        raise CaseError(_explain(model, error, key)) from error


def download(
    model: str, revision: str | None, patterns: list[str], context: Context, *, key: str
) -> Path:
    """`key` is the option that named the model."""
    from huggingface_hub import snapshot_download

    context.emit("progress", f"downloading {model}")
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the hub passes on its HTTP client's errors too
        raise CaseError(_explain(model, error, key)) from error


def fetch(model: str, revision: str | None, context: Context) -> Path:
    """A cached copy comes first, so that a run needs no network and weights stay as they were."""
    if folder := local_folder(model, context) or cached_snapshot(model, revision):
        return folder
    for pattern in _WEIGHT_PATTERNS:
        folder = download(model, revision, ["*.json", pattern], context, key="model")
        if weight_files(folder):
            return folder
    raise CaseError(
        f"{model} has no complete weights here. Its download was cut off and the Hub is out of "
        "reach, or it has neither safetensors nor PyTorch weights."
    )


def weight_files(folder: Path) -> list[Path]:
    """The checkpoint's files, or none if a shard is missing."""
    for pattern in _WEIGHT_PATTERNS:
        whole = folder / pattern.replace("*", "")
        index = whole.with_name(f"{whole.name}.index.json")
        files = [whole]
        if index.is_file() and not whole.is_file():
            shards = set(read_json(index)["weight_map"].values())
            files = [folder / name for name in sorted(shards)]
        if all(path.is_file() for path in files):
            return files
    return []


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise CaseError(f"{path} is damaged: {error}") from error


def cause(error: Exception) -> str:
    return str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")


def _explain(model: str, error: Exception, key: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return (
            f"{model} is gated. Accept its terms at https://huggingface.co/{model}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        return (
            f"{model} is not a folder here, and the Hub has no such model or revision. "
            "Check the name, or set HF_TOKEN if it is private."
        )
    return (
        f"{model} is not in the local cache and cannot be downloaded ({cause(error)}). "
        f"Run once with access to the Hub, or set `{key}` to a folder."
    )
