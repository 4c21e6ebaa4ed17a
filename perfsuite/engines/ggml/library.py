"""A thin ctypes binding that takes a library folder, which ggml-python's own does not."""

import ctypes
import importlib.util
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from perfsuite.errors import CaseError, EngineUnavailableError

TYPES = {"float32": 0, "float16": 1}

_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"
_SUBFOLDERS = (".", "lib", "lib64", "bin", "src", "build/bin", "build/src")


class InitParams(ctypes.Structure):
    _fields_: ClassVar = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


class TensorHead(ctypes.Structure):
    """The start of ggml_tensor, which has kept its layout."""

    _fields_: ClassVar = [("type", c_int), ("buffer", c_void_p), ("ne", c_int64 * 4)]


class _Plan(ctypes.Structure):
    # It is returned through memory, so room to spare covers fields that later releases add.
    _fields_: ClassVar = [("work_size", c_size_t), ("rest", ctypes.c_byte * 248)]


_P = c_void_p
_TWO_TENSORS = [_P, _P, _P]
# name: (result, arguments)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "version": (c_char_p, []),
    "init": (_P, [InitParams]),
    "free": (None, [_P]),
    "new_tensor_4d": (_P, [_P, c_int, *[c_int64] * 4]),
    "view_4d": (_P, [_P, _P, *[c_int64] * 4, *[c_size_t] * 4]),
    "cont": (_P, [_P, _P]),
    "conv_2d": (_P, _TWO_TENSORS + [c_int] * 6),
    "conv_2d_direct": (_P, _TWO_TENSORS + [c_int] * 6),
    "conv_2d_dw": (_P, _TWO_TENSORS + [c_int] * 6),
    "conv_2d_dw_direct": (_P, _TWO_TENSORS + [c_int] * 6),
    "conv_3d": (_P, [*_TWO_TENSORS, c_int64] + [c_int] * 9),
    "conv_3d_direct": (_P, _TWO_TENSORS + [c_int] * 12),
    "op_desc": (c_char_p, [_P]),
    "new_graph": (_P, [_P]),
    "build_forward_expand": (None, [_P, _P]),
    "graph_n_nodes": (c_int, [_P]),
    "graph_node": (_P, [_P, c_int]),
    "graph_plan": (_Plan, [_P, c_int, _P]),
    "gallocr_new": (_P, [_P]),
    "gallocr_free": (None, [_P]),
    "gallocr_reserve": (c_bool, [_P, _P]),
    "gallocr_reserve_n_size": (None, [_P, _P, _P, _P, POINTER(c_size_t)]),
    "gallocr_alloc_graph": (c_bool, [_P, _P]),
    "gallocr_get_buffer_size": (c_size_t, [_P, c_int]),
    "backend_load_all_from_path": (None, [c_char_p]),
    "backend_dev_count": (c_size_t, []),
    "backend_dev_get": (_P, [c_size_t]),
    "backend_dev_backend_reg": (_P, [_P]),
    "backend_dev_init": (_P, [_P, c_char_p]),
    "backend_reg_name": (c_char_p, [_P]),
    "backend_reg_get_proc_address": (_P, [_P, c_char_p]),
    "backend_free": (None, [_P]),
    "backend_supports_op": (c_bool, [_P, _P]),
    "backend_get_default_buffer_type": (_P, [_P]),
    "backend_alloc_ctx_tensors": (_P, [_P, _P]),
    "backend_buffer_free": (None, [_P]),
    "backend_tensor_set": (None, [_P, _P, c_size_t, c_size_t]),
    "backend_tensor_get": (None, [_P, _P, c_size_t, c_size_t]),
    "backend_graph_compute": (c_int, [_P, _P]),
}


class Library:
    """`library.init` is `ggml_init`. One to a process: a second would resolve to the first."""

    def __init__(self, folder: Path) -> None:
        self.path = _find_library(folder)
        self._handles: list[ctypes.CDLL] = []
        try:
            # Its own parts first, or the loader may take another build's from the system.
            for name in ("ggml-base", "ggml-cpu"):
                if part := next(_library_files(self.path.parent, name), None):
                    self._handles.append(ctypes.CDLL(str(part), ctypes.RTLD_GLOBAL))
            self._handles.append(ctypes.CDLL(str(self.path), ctypes.RTLD_GLOBAL))
        except OSError as error:
            raise EngineUnavailableError(f"{self.path} cannot be loaded: {error}") from error
        if not self.backend_dev_count():  # built with backends as plugins
            self.backend_load_all_from_path(os.fsencode(self.path.parent))
            for plugin in self.path.parent.glob(f"libggml-cpu-*{_SUFFIX}"):
                if handle := _if_loaded(plugin):
                    self._handles.append(handle)

    def has(self, name: str) -> bool:
        return any(hasattr(handle, f"ggml_{name}") for handle in self._handles)

    def __getattr__(self, name: str) -> Any:
        if not self.has(name):
            raise CaseError(f"{self.path} has no ggml_{name}")
        function = next(filter(None, (getattr(h, f"ggml_{name}", None) for h in self._handles)))
        function.restype, function.argtypes = _SIGNATURES[name]
        setattr(self, name, function)
        return function


def default_folder() -> Path:
    spec = importlib.util.find_spec("ggml")  # not imported: it would load the library its own way
    if spec is None or spec.origin is None:
        raise EngineUnavailableError(
            "ggml-python is not installed. Install perfsuite's 'ggml' extra, or set `library`."
        )
    return Path(spec.origin).parent


def _library_files(folder: Path, name: str) -> Any:
    return iter(sorted(folder.glob(f"lib{name}{_SUFFIX}*")))


def _find_library(folder: Path) -> Path:
    if folder.is_file():
        folder = folder.parent
    for subfolder in _SUBFOLDERS:
        if found := next(_library_files(folder / subfolder, "ggml"), None):
            return Path(found)
    raise EngineUnavailableError(
        f"there is no libggml{_SUFFIX} in {folder}. Build ggml with -DBUILD_SHARED_LIBS=ON."
    )


def _if_loaded(path: Path) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return None
