"""Whether `--explain` ranks first a leak, a slow import and a wrong layer, on MiniLM.

    explain_causes.py [leak] [import] [layer]

Each is planted 20 times. It exits 1 if under 18 of a kind are ranked first, or if a part that was
not touched is named.
"""

import itertools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
import text_pipeline
from common import commit_all
from huggingface_hub import hf_hub_download

import perfsuite

SOURCE = "KEPT, TABLE = [], {}\n" + Path(text_pipeline.__file__).read_text()
FUNCTIONS = ("strip_markup", "normalize", "tokenize", "pool", "rank")
LEAKS = (
    "KEPT.append(np.ones(20_000))",
    "TABLE[len(TABLE)] = QUERY * 400",
    "KEPT.append([float(n) for n in range(3000)])",
    "ctypes.memset(ctypes.c_void_p(LIBC.malloc(100_000)), 1, 100_000)",
)
NATIVE = "import ctypes\nLIBC = ctypes.CDLL(None)\nLIBC.malloc.restype = ctypes.c_void_p\n"
LIBRARIES = ("scipy.optimize", "scipy.interpolate", "sympy", "scipy.stats")
SEARCH = 'engines.e.kind = "python"\nworkloads.w = { kind = "python", factory = "bench:make" }'
MODEL = """engines.e.kind = "onnxruntime"
workloads.w = { kind = "onnx", path = "model.onnx", params.sequence_length = 16 }
"""
MATRIX = """
defaults = {{ threads = 1, threshold = "15%", min_time = "200ms", gate = ["{}"] }}
matrix = [{{ workload = "w", engine = "e" }}]
{}
"""


def in_functions(root: Path, gate: str, statements: list[str]) -> Iterator[tuple[str, int]]:
    """Plant each statement in each function, and yield its file and line."""
    (root / "bench.py").write_text("from search import make\n")
    (root / "search.py").write_text(NATIVE + SOURCE)
    commit_all(root, MATRIX.format(gate, SEARCH))
    for function, statement in itertools.product(FUNCTIONS, statements):
        text = NATIVE + re.sub(rf"(def {function}\(.*\n +)# more", rf"\g<1>{statement}", SOURCE)
        (root / "search.py").write_text(text)
        yield "search.py", text[: text.index(statement)].count("\n") + 1


def in_layers(root: Path) -> Iterator[tuple[str, None]]:
    """Change the weights of one matrix product by 5% of their size, and yield its name."""
    sound = hf_hub_download(text_pipeline.MODEL, "onnx/model.onnx")
    shutil.copyfile(sound, root / "model.onnx")
    commit_all(root, MATRIX.format("latency", MODEL))
    for number in range(20):
        model = onnx.load(sound)
        weights = {each.name: each for each in model.graph.initializer}
        products = [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
        node = products[number * 7 % len(products)]
        array = onnx.numpy_helper.to_array(tensor := weights[node.input[1]])
        tensor.CopyFrom(onnx.numpy_helper.from_array(array + 0.05 * array[::-1], tensor.name))
        onnx.save(model, root / "model.onnx")
        yield node.name, None


KINDS = {
    "leak": lambda root: in_functions(root, "memory_growth", list(LEAKS)),
    "import": lambda root: in_functions(root, "startup", [f"import {e}" for e in LIBRARIES]),
    "layer": in_layers,
}


def main() -> int:
    is_met = True
    for kind in sys.argv[1:] or KINDS:
        first, blamed = 0, 0
        with tempfile.TemporaryDirectory() as name:
            for planted in KINDS[kind](root := Path(name)):
                matrix = root / "perfsuite.toml"
                # The verdict is not in question here, and a lax one needs fewer trials.
                flags = {"explain": True, "false_alarm_rate": "20%"}
                (case,) = perfsuite.compare("HEAD", matrix=matrix, **flags).cases
                named = [
                    (e.name, None) if kind == "layer" else (e.file, e.line) for e in case.causes
                ]
                first += named[:1] == [planted]
                blamed += any(each != planted for each in named)
                print(kind, planted, case.verdict, named, *case.notes, flush=True)
        print(f"{kind}: ranked first {first} of 20 times; another part was named {blamed} times")
        is_met &= first >= 18 and not blamed
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
