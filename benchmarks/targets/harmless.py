"""Live comparisons in which HEAD differs only harmlessly: how many fail.

Each run has a case for every edit and model. It exits 1 if over 1% of the comparisons fail.
"""

import argparse
import ast
import re
import tempfile
from pathlib import Path

from gate import commit, compare, git
from real_factories import MODELS, download
from unchanged import report, verdicts

ALL_MODELS = ("conv3d", *MODELS)
SOURCE = ast.unparse(ast.parse(Path(__file__).with_name("real_factories.py").read_text()))


def reordered(source: str) -> str:
    body = ast.parse(source).body
    functions = [each for each in body if isinstance(each, ast.FunctionDef)]
    return "\n".join(map(ast.unparse, [e for e in body if e not in functions] + functions[::-1]))


EDITS = {
    "allocation": lambda source: (
        f"{source}\nKEPT = list(map(bytearray, (700, 3000, 20000, 90000)))"
    ),
    "import": lambda source: f"import sched, wave\n{source}",
    "name": lambda source: re.sub(r"\bcall\b", "one_call_of_the_model_that_is_timed", source),
    "order": reordered,
}


def write_tree(root: Path, models: list[str], edits: dict) -> None:
    """Write a module for each of the edits, and a case for each module and model."""
    matrix = 'defaults.threads = 1\nengines.plain.kind = "python"\n'
    for name, edit in edits.items():
        (root / f"with_{name}.py").write_text(edit(SOURCE))
        matrix += f'workloads.{name} = {{ kind = "python", factory = "with_{name}:make" }}\n'
    matrix += f'[[matrix]]\nworkload = {list(edits)}\nengine = "plain"\n'
    matrix += f"params = {{ model = {models}, threads = 1, slow = false }}\n"
    (root / "perfsuite.toml").write_text(matrix)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=200)
    parser.add_argument("--models", nargs="+", choices=ALL_MODELS, default=ALL_MODELS)
    options, cases = parser.parse_args(), []
    download()
    with tempfile.TemporaryDirectory() as folder:
        git(root := Path(folder), "init")
        for edits in (dict.fromkeys(EDITS, str), EDITS):
            write_tree(root, list(options.models), edits)
            commit(root)
        while len(cases) < options.comparisons:
            run, seconds = compare(root, "HEAD^", "HEAD")
            trials = [len(case["trials"]) for case in run]
            print(f"{verdicts(run)} in {seconds:.0f} s, after {trials} trials", flush=True)
            cases += run
    return 1 if report(cases) > len(cases) / 100 else 0


if __name__ == "__main__":
    raise SystemExit(main())
