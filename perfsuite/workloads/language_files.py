"""A language model's folder: its config, and its tokenizer as one file."""

import contextlib
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import library_stamp
from perfsuite.sdk import CaseError, Context, import_library
from perfsuite.workloads import hub

_TOKENIZER = "tokenizer.json"
_VOCABULARIES = ("*.model", "vocab.*", "merges.txt")  # of a tokenizer that has no such file
_WITHOUT_WEIGHTS = ["*.json", "*.jinja", *_VOCABULARIES]
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


def without_weights(model: str, revision: str | None, context: Context) -> Path:
    """Give the model's folder, with at least its config and its tokenizer."""
    folder = hub.local_folder(model, context)
    if folder is None:
        folder = hub.cached_folder(model, revision, "config.json")
        if folder is None or not ((folder / _TOKENIZER).is_file() or _vocabularies(folder)):
            folder = hub.download(model, revision, _WITHOUT_WEIGHTS, context, key="model")
    if not (folder / "config.json").is_file():
        raise CaseError(f"{folder} needs config.json and a tokenizer, as save_pretrained writes")
    return folder


def fetch_chat_template(model: str, revision: str | None, context: Context) -> None:
    """The model may have been cached without the file that has its template."""
    if hub.local_folder(model, context) is None:
        with contextlib.suppress(CaseError):
            hub.download(model, revision, ["*.jinja"], context, key="model")


def read_config(folder: Path) -> dict[str, Any]:
    config = hub.read_json(folder / "config.json")
    return {**config.get("text_config", {}), **config}


def read_generation_config(folder: Path) -> dict[str, Any]:
    file = folder / "generation_config.json"
    return read_config(folder) | (hub.read_json(file) if file.is_file() else {})


def end_tokens(folder: Path) -> set[int]:
    ends = read_generation_config(folder).get("eos_token_id")
    return {each for each in (ends if isinstance(ends, list) else [ends]) if each is not None}


def context_length(config: dict[str, Any]) -> int | None:
    """Give the most tokens that the model takes, or None if it has no limit."""
    length: int = next(filter(None, map(config.get, _CONTEXT_KEYS)), 0)
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    trained = scaling.get("original_max_position_embeddings", length)
    return max(length, int(trained * (scaling.get("factor") or 1))) or None


def tokenizer_file(folder: Path, context: Context) -> Path:
    if (folder / _TOKENIZER).is_file():
        return folder / _TOKENIZER
    if not (files := _vocabularies(folder)):
        raise CaseError(f"{folder} has no tokenizer. Save it there with save_pretrained.")

    def convert(into: Path) -> None:
        transformers = import_library("transformers", extra="transformers", error=CaseError)
        slow = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        slow.backend_tokenizer.save(str(into / _TOKENIZER))

    files += sorted(folder.glob("*config.json"))
    key = [digest_files(files), library_stamp("transformers")]
    return context.cache.fetch("tokenizers", key, convert) / _TOKENIZER


def load_tokenizer(path: Path) -> Any:
    tokenizers = import_library("tokenizers", extra="server", error=CaseError)
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # it raises nothing narrower
        raise CaseError(f"{path} cannot be read by tokenizers: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _vocabularies(folder: Path) -> list[Path]:
    return sorted(path for pattern in _VOCABULARIES for path in folder.glob(pattern))
