"""How many of onnx's own models go through `init` and `run` unedited, and with no traceback.

It takes all the sample models, and a seeded choice of the node cases; a number says how many. They
get no test data. It exits 1 if under 95% of those that onnxruntime loads run.
"""

import json
import random
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnx
from onnx.backend.test.case.node import collect_testcases

NODE_CASES = int(sys.argv[1]) if sys.argv[1:] else 100
QUICK = '[defaults]\nlaunches = 1\nmin_time = "1ms"\nmin_samples = 1\nmax_warmup = "10ms"'


def models() -> dict[str, onnx.ModelProto]:
    data = Path(onnx.__file__).parent / "backend/test/data"
    found = {path.stem: onnx.load(path) for path in data.glob("light/*.onnx")}
    found |= {path.parent.name: onnx.load(path) for path in data.glob("simple/*/model.onnx")}
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    return found | {case.name: case.model for case in random.Random(0).sample(cases, NODE_CASES)}


def perfsuite(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "perfsuite", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), models()
        for stem, model in files.items():
            onnx.save(model, folder / f"{stem}.onnx")
        said = perfsuite(folder, "init", *(f"{stem}.onnx" for stem in files))
        matrix = folder / "perfsuite.toml"
        matrix.write_text(matrix.read_text().replace("[defaults]", QUICK))
        said += perfsuite(folder, "run", "--json", "run.json")
        cases = json.loads((folder / "run.json").read_text())["cases"]
    counts = Counter(case["status"] for case in cases)
    print(*(f"{case['id']}: {case['reason']}" for case in cases if case["reason"]), sep="\n")
    print(f"{len(files)} files, {len(cases)} load, {counts['ok']} run")
    print(f"{said.count('Traceback')} tracebacks")
    return counts["ok"] < 0.95 * len(cases) or "Traceback" in said


if __name__ == "__main__":
    sys.exit(main())
