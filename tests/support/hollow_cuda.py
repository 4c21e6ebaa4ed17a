"""CUDA's libraries with no GPU behind them, laid out as NVIDIA's wheels are.

On these, onnxruntime's real providers read their options, and the CUDA provider chooses its nodes.
No kernel runs.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

_HERE = Path(__file__).parent
_DRIVER = "libcuda.so.1"


def build(providers, site, system):
    """With every symbol that the providers' libraries ask for. `system` gets what no wheel has."""
    wanted = defaultdict(set, {"libcurand.so.10": set()})
    for provider in providers:
        listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True)
        for symbol, library in re.findall(r" U (_*cu\w+)(?:@(\S+))?", listing):
            wanted[library or _DRIVER].add(symbol)
        looked_up = re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())
        wanted["libcudnn.so.9"] |= {name.decode() for name in looked_up}
    for library, symbols in wanted.items():
        wheel = site / "nvidia" / ("cudnn" if "cudnn" in library else "cu13") / "lib"
        code = "".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in symbols)
        sources = [_HERE / "hollow_cuda.c"] if "cudart" in library else []
        _compile((system if library == _DRIVER else wheel) / library, code, sources)
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        _compile(system / f"lib{name}.so.10", "", [_HERE / "hollow_tensorrt.c"])


def _compile(target, code, sources):
    target.parent.mkdir(parents=True, exist_ok=True)
    linking = f"-Wl,-soname,{target.name},--default-symver"
    command = ["cc", "-shared", "-fPIC", linking, "-xc", "-", *sources, "-o", target]
    subprocess.run(command, input=code, text=True, check=True)
