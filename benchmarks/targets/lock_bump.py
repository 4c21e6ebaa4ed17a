"""What a lock that raises 30 real packages adds to a comparison. The target is under 20 s.

The interpreter has HEAD's versions, as in CI. pip's downloads are warm, and perfsuite's cache is
empty, so the base's 30 packages are installed and compiled within the time.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import commit_all, run_perfsuite

# Each package with the base's version and HEAD's.
BUMPS = """
annotated-types 0.6.0 0.7.0
anyio 4.12.0 4.12.1
attrs 24.2.0 25.3.0
certifi 2025.11.12 2026.2.25
charset-normalizer 3.4.1 3.4.4
click 8.1.8 8.3.1
filelock 3.20.0 3.25.0
idna 3.10 3.11
flatbuffers 25.9.23 25.12.19
fsspec 2025.12.0 2026.2.0
hf-xet 1.2.0 1.3.2
httpx 0.28.0 0.28.1
httpcore 1.0.8 1.0.9
huggingface-hub 1.4.0 1.5.0
jinja2 3.1.5 3.1.6
markupsafe 3.0.2 3.0.3
numpy 2.3.5 2.4.2
onnxruntime 1.24.1 1.24.2
packaging 25.0 26.0
pillow 11.3.0 12.1.1
protobuf 6.33.2 7.34.0
pygments 2.19.1 2.19.2
pyyaml 6.0.2 6.0.3
requests 2.32.4 2.32.5
rich 14.2.0 14.3.3
safetensors 0.6.2 0.7.0
tokenizers 0.22.1 0.22.2
tqdm 4.67.1 4.67.3
typing-extensions 4.14.1 4.15.0
urllib3 2.6.1 2.6.3
"""
VERSIONS = BUMPS.split()
MATRIX = """
[defaults]
threads = 1
threshold = "20%"
gate = ["latency"]
[engines.plain]
kind = "python"
python = "../env"
[workloads.nap]
kind = "python"
factory = "bench:make"
[[matrix]]
workload = "nap"
engine = "plain"
"""
BENCH = "import time, numpy, onnxruntime\ndef make():\n    return lambda: time.sleep(0.005)\n"


def main(folder: Path) -> None:
    names, root = VERSIONS[::3], folder / "project"
    root.mkdir()
    (root / "bench.py").write_text(BENCH)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", "-q"]
    for versions in (VERSIONS[1::3], VERSIONS[2::3]):
        pins = [f"{name}=={version}" for name, version in zip(names, versions, strict=True)]
        subprocess.run([*pip, *pins], check=True)  # which also warms the downloads
        frozen = subprocess.check_output([*pip[:5], "freeze"])
        (root / "requirements.txt").write_bytes(frozen)
        commit_all(root, MATRIX)
    os.environ["PERFSUITE_CACHE_DIR"] = str(folder / "cache")
    seconds = {}
    for name, base in (("unchanged", "HEAD"), ("bumped", "HEAD~1"), ("again", "HEAD~1")):
        start = time.monotonic()
        code, found = run_perfsuite(root, "compare", base, "HEAD")
        seconds[name] = time.monotonic() - start
        assert (code, len(found["packages"]) >= len(names)) == (0, name != "unchanged")
    for name in ("bumped", "again"):
        print(f"{name}: {len(names)} packages add {seconds[name] - seconds['unchanged']:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
