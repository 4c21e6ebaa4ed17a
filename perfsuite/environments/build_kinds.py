"""A package's kind of build, such as the `cpu` of the version 2.9.0+cpu."""

import re

# Any other local version names a commit or a day, which every release has anew.
_KIND = re.compile(r"\+(?!g?[0-9a-f]{6,}|git|d\d{8}|dirty)([a-z][a-z0-9.]*)")
_CUDA_LIBRARY = re.compile(r"nvidia-(?!ml-py).*|cuda-(toolkit|bindings|pathfinder)|triton")


def kind_of(version: str) -> str:
    """Empty where the version names none."""
    found = _KIND.search(version)
    return found[1] if found else ""


def is_cuda_library(name: str) -> bool:
    """One of the packages, gigabytes in all, that a CUDA build brings along."""
    return bool(_CUDA_LIBRARY.fullmatch(name))
