"""Builds the stand-in for libcuda.so.1."""

import subprocess
from pathlib import Path


def build_driver(folder):
    source, library = Path(__file__).with_suffix(".c"), folder / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library]
    subprocess.run(command, check=True)
    return str(library)
