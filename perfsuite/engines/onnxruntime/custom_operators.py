"""Finds the libraries of operators that onnxruntime lacks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.engines.onnxruntime.messages import plain_words
from perfsuite.errors import CaseError
from perfsuite.sdk import import_library


def register(session_options: Any, libraries: Iterable[str], root: Path) -> None:
    """Each is a file, or a package that tells its own, as onnxruntime_extensions does."""
    for written in libraries:
        if written.isidentifier() and not (root / written).is_file():
            package = import_library(written, error=CaseError)
            if not hasattr(package, "get_library_path"):
                raise CaseError(f"{written} has no get_library_path. Name its library's file.")
            path = package.get_library_path()
        else:
            path = paths.require(root, written)
        try:
            session_options.register_custom_ops_library(str(path))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise CaseError(f"custom_operators: {written}: {plain_words(error)}") from error
