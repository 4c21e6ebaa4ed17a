"""Finds the tests and scripts that a repository has for its speed, without running any."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from perfsuite.base.locations import MATRIX_NAME
from perfsuite.base.log import log
from perfsuite.base.paths import is_environment

MOST_SCRIPTS = 10

_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__")
_OF_A_BENCHMARK = re.compile(r"(?i)bench|(?<![a-z])(perf|speed|latency|throughput)(?![a-z])")
_OF_AN_EXAMPLE = re.compile(r"(?i)(?<![a-z])(examples?|demos?)(?![a-z])")
_HINT = re.compile(rb"benchmark|mark\.perf\b")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class OwnWork:
    """Its paths start at the matrix's folder."""

    tests: list[str]  # files with tests that use `benchmark` or are marked `perf`
    scripts: list[str]  # benchmarks, and then examples


def find_own_work(root: Path) -> OwnWork:
    tests, scripts = [], []
    for path in filter(Path.is_file, files_under(root, ".py")):
        name, source = path.relative_to(root).as_posix(), path.read_bytes()
        is_named_so = _OF_A_BENCHMARK.search(name) or _OF_AN_EXAMPLE.search(name)
        if not (is_named_so or _HINT.search(source)) or b"perf_on_request" in source:
            continue
        try:
            module = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            continue
        if _has_timed_tests(module):
            tests.append(name)
        elif is_named_so and _is_a_script(module) and not path.name.startswith(("test_", "_")):
            scripts.append(name)
    scripts.sort(key=lambda name: (not _OF_A_BENCHMARK.search(name), name.count("/")))
    if len(scripts) > MOST_SCRIPTS:
        log.warning(f"the matrix takes {MOST_SCRIPTS} of {len(scripts)} benchmarks and examples")
    return OwnWork(tests, scripts[:MOST_SCRIPTS])


def files_under(root: Path, *suffixes: str) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not is_environment(Path(folder, name))
            and not Path(folder, name, MATRIX_NAME).exists()
        )
        for name in sorted(files):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield Path(folder, name)


def _has_timed_tests(module: ast.Module) -> bool:
    nodes = list(ast.walk(module))
    tests = [n for n in nodes if isinstance(n, _DEFINITIONS) and n.name.startswith("test")]
    marks = (ast.unparse(n) for n in nodes if isinstance(n, ast.Attribute) and n.attr == "perf")
    arguments = (each.arg for test in tests for each in test.args.args)
    return bool(tests) and ("benchmark" in arguments or any(m.endswith("mark.perf") for m in marks))


def _is_a_script(module: ast.Module) -> bool:
    """Say whether running the file does something: it has a main block, or calls and loops."""
    return any(
        (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        or isinstance(node, ast.For | ast.With)
        for node in module.body
    )
