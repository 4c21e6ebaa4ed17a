"""Finds and reads a matrix file."""

import re
from pathlib import Path
from typing import Any

import tomllib

from perfsuite.base.locations import MATRIX_NAME, find_matrix
from perfsuite.base.text import read_text
from perfsuite.errors import MatrixError, UsageError
from perfsuite.masking import mask, may_be_secret, remember_secrets_in, remember_variables
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.expand import expand
from perfsuite.matrix.kinds import metrics_defined_in
from perfsuite.matrix.metrics import declaring
from perfsuite.matrix.tables import Document, Waiver, dotted
from perfsuite.matrix.validate import validate
from perfsuite.sdk.options import ONE_OR_MORE

MAX_BYTES = 4 * 2**20


def matrix_path(chosen: Path | None) -> Path:
    path = chosen or find_matrix(Path.cwd())
    if path is None:
        raise UsageError(
            f"there is no {MATRIX_NAME} in {Path.cwd()} or above it. "
            "Run `perfsuite init`, or name one with --matrix FILE."
        )
    return path.relative_to(Path.cwd()) if path.parent == Path.cwd() else path


def load_matrix(path: Path, written: dict[str, Any] | None = None) -> Matrix:
    """Read a matrix, or raise MatrixError with the file, the key and the fix for each problem.

    `written` stands in for the file's content, where a command line says all there is to say.
    """
    try:
        tables = _read_toml(path) if written is None else written
        _remember_secrets(tables)
        with declaring(metrics_defined_in(tables)):
            document = validate(Document, tables, [])
            cases = expand(document)
        waivers = tuple(document.accept)
        return Matrix(path.absolute(), document.defaults, cases, waivers, written is None)
    except RecursionError:
        raise MatrixError(f"{path}: its lists or tables are nested too deeply.") from None
    except MatrixError as error:
        lines = (f"{path}: {line}" for line in str(error).splitlines())
        raise MatrixError("\n".join(lines)) from None


def waivers_in(text: str) -> list[Waiver]:
    """Read the waivers, whatever is wrong with the rest of the matrix. Bad ones give none."""
    try:
        tables = tomllib.loads(text)
        with declaring(metrics_defined_in(tables)):
            return validate(Document, {"accept": tables.get("accept", [])}, []).accept
    except (MatrixError, ValueError, RecursionError):
        return []


def _remember_secrets(written: dict[str, Any]) -> None:
    """Note the secrets. Do so before validating the matrix, as an error may quote any value."""
    remember_secrets_in(written)
    engines = written.get("engines")
    for engine in engines.values() if isinstance(engines, dict) else ():
        if isinstance(engine, dict) and isinstance(variables := engine.get("env"), dict):
            remember_variables({name: str(value) for name, value in variables.items()})
    blocks = ONE_OR_MORE.convert(written.get("matrix", []))
    for vary in (block.get("vary") for block in blocks if isinstance(block, dict)):
        for name, values in dotted(vary) if isinstance(vary, dict) else ():
            for value in ONE_OR_MORE.convert(values):
                if isinstance(value, str) and may_be_secret(name, value):
                    remember_variables({name: value})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            text = read_text(stream, MAX_BYTES)
    except OSError as error:
        raise MatrixError(f"cannot read the matrix file: {error.strerror}.") from None
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise MatrixError(f"not valid TOML: {error}.{_quoted_line(text, str(error))}") from None


def _quoted_line(text: str, message: str) -> str:
    if not (position := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(position[1]) - 1]
    remember_secrets_in(dict(re.findall(r"([\w-]+)\s*=\s*['\"]?([^\s'\",{}]+)", line)))
    line = mask(line)[:200].strip(" \t")
    # Escapes show what an editor does not, such as a non-breaking space.
    return f" The line is: {line if line.isprintable() else repr(line)}"


def matrix_of_one(folder: Path, name: str, workload: dict[str, Any]) -> Matrix:
    """Make a matrix that is in no file, with one workload on the plain engine."""
    written = {
        "engines": {"python": {"kind": "python"}},
        "workloads": {name: workload},
        "matrix": [{"workload": name, "engine": "python"}],
    }
    return load_matrix(folder / "(the command line)", written)
