"""The gate on a GPU: 40 cases of torch convolutions, of which half do 5% more work on HEAD.

Run nothing beside it. It exits 1 for a false alarm or a missed slowdown.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import rivals

LAYERS = 20
FACTORIES = f"""
import os
from identities import identities

def same(extra=0):
    return identities({LAYERS} + extra, 256)

def slow():
    return same(int(os.getenv("EXTRA", 0)))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20, help="of each kind")
    names = [f"{kind}{n}" for n in range(parser.parse_args().cases) for kind in ("same", "slow")]
    tables = [f'workloads.{n} = {{ kind = "python", factory = "nets:{n[:4]}" }}\n' for n in names]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        shutil.copy(Path(__file__).with_name("identities.py"), root)
        (root / "nets.py").write_text(FACTORIES)
        (root / "perfsuite.toml").write_text(
            f'engines.cuda = {{ kind = "torch", device = "cuda" }}\n{"".join(tables)}'
            f'[[matrix]]\nworkload = {json.dumps(names)}\nengine = "cuda"\n'
        )
        start = time.monotonic()
        command = ("compare", ".", "--head-env", "EXTRA=1", "--json", root / "out.json")
        rivals.run(root, "-m", "perfsuite", *command, check=False)
        cases = json.loads((root / "out.json").read_text())["cases"]
    for case in cases:
        ratios = {name: round(change["ratio"], 4) for name, change in case["metrics"].items()}
        print(case["id"], case["verdict"], f"{case['launches']} launches", ratios, *case["notes"])
    print(f"{time.monotonic() - start:.0f} s")
    expected = {"same": "unchanged", "slow": "regressed"}
    return int(any(case["verdict"] != expected[case["workload"][:4]] for case in cases))


if __name__ == "__main__":
    raise SystemExit(main())
