"""Whether `--explain` ranks first the one function that was slowed in a text search on MiniLM.

Each of five functions gets each of four kinds of work, which takes a fifth of a call. It exits 1
if under 18 of the 20 are ranked first, or if the shares do not add up.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import text_pipeline

import perfsuite

SOURCE = Path(text_pipeline.__file__).read_text()
FUNCTIONS = ("strip_markup", "normalize", "tokenize", "pool", "rank")
WORK = {
    "plain Python": "sum(n * n for n in range(200))",
    "a Python library": "difflib.SequenceMatcher(None, QUERY[:30], QUERY[9:39]).ratio()",
    "a native function": "sorted(QUERY)",
    "a native operator": "SQUARE @ SQUARE",
}
HEADER = "import difflib, numpy\nSQUARE = numpy.ones((96, 96))\n"
MATRIX = """
defaults = { threads = 1, threshold = "5%", gate = ["latency"] }
engines.plain.kind = "python"
workloads.search = { kind = "python", factory = "search:make" }
matrix = [{ workload = "search", engine = "plain" }]
"""


def seconds_of(statement: str, names: dict[str, object]) -> float:
    return min(timeit.repeat(statement, HEADER, number=10, repeat=5, globals=names)) / 10


def main() -> int:
    names = {"QUERY": text_pipeline.QUERY, "search": text_pipeline.make()}
    wanted, first, model_blamed, add_up = seconds_of("search()", names) / 5, 0, 0, True
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "perfsuite.toml").write_text(MATRIX)
        (root / "search.py").write_text(HEADER + SOURCE)
        git = "git -c user.name=a -c user.email=a@example.invalid"
        subprocess.run(
            f"git init -q; git add .; {git} commit -qm a", shell=True, cwd=root, check=True
        )
        for function, (kind, work) in itertools.product(FUNCTIONS, WORK.items()):
            loop = f"for _ in range({round(wanted / seconds_of(work, names))}): {work}"
            slowed = re.sub(rf"(def {function}\(.*\n +)# more", rf"\g<1>{loop}", SOURCE)
            (root / "search.py").write_text(HEADER + slowed)
            (case,) = perfsuite.compare("HEAD", matrix=root / "perfsuite.toml", explain=True).cases
            shares = {cause.name: cause.share for cause in case.causes}
            first += list(shares)[:1] == [f"search.{function}"]
            model_blamed += "search.embed" in shares
            if facts := case.explanation:
                add_up &= abs(sum(shares.values()) + facts.unexplained / facts.slowdown - 1) < 1e-6
            listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
            print(
                f"{function}, {kind}: {case.metrics['latency'].worsening:+.0%}; {listed}",
                flush=True,
            )
    print(f"ranked first {first} of 20 times; the untouched model was named {model_blamed} times")
    return first < 18 or not add_up


if __name__ == "__main__":
    sys.exit(main())
