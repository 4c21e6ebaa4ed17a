"""Finds trtexec and runs it."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from perfsuite.base import paths
from perfsuite.engines.trtexec import log as trtexec_log
from perfsuite.engines.trtexec.arguments import without
from perfsuite.errors import CaseError, EngineUnavailableError

Listener = Callable[[str], object]  # of each line

_USUAL_FOLDERS = ("/usr/src/tensorrt/bin", "/opt/tensorrt/bin")
_NO_DEVICE = (
    "no CUDA-capable device",
    "CUDA driver version is insufficient",
    "Cannot find any available devices",
)
_NO_ENGINE = Path(os.devnull, "no.engine")  # which cannot exist


def find(written: str | None, root: Path) -> str:
    places = os.pathsep.join([os.environ.get("PATH", os.defpath), *_USUAL_FOLDERS])
    own = written and paths.find(root, written)
    if found := shutil.which(own or written or "trtexec", path=places):
        return str(Path(found).absolute())
    raise EngineUnavailableError(
        f"there is no {written or 'trtexec'} on PATH or in {' or '.join(_USUAL_FOLDERS)}. "
        "It comes with TensorRT's packages and containers, not its wheels."
    )


def ask_version(program: str) -> str:
    _, text = _capture([program, "--help"])  # --version exits 1
    if version := trtexec_log.parse(text).version:
        return version
    raise EngineUnavailableError(
        f"{program} does not say its version. Set `version`. It printed: {text[-200:]!r}"
    )


def run(command: list[str], folder: Path, listen: Listener) -> str:
    """Its log. It has failed if its exit status or its log says so."""
    status, text = _capture(command, folder, listen)
    if status or trtexec_log.parse(text).status != "passed":
        raise _failure(f"trtexec did not pass (exit status {status})", text)
    return text


def rehearse(command: list[str], folder: Path, what: str) -> None:
    """Has it judge its options, which `--help` would not, and then miss its engine."""
    program, *flags = without(command, ("--onnx", "--saveEngine", "--loadEngine"))
    _, text = _capture([program, f"--loadEngine={_NO_ENGINE}", *flags], folder)
    if f"Error opening engine file: {_NO_ENGINE}" not in text:
        raise _failure(f"trtexec refuses the options of {what}", text)


def _capture(
    command: list[str], folder: Path | None = None, listen: Listener | None = None
) -> tuple[int, str]:
    """Stops it at a warning that voids the run, which in a build comes before the long part."""
    try:
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
    except OSError as error:
        raise EngineUnavailableError(f"cannot run {command[0]}: {error.strerror}") from error
    lines = []
    with process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                lines.append(line)
                if listen:
                    listen(line)
                for warning in trtexec_log.parse(line).warnings if "[W]" in line else ():
                    if why := trtexec_log.objection(warning):
                        raise CaseError(why)
        except BaseException:
            process.kill()
            raise
    return process.returncode, "".join(lines)


def _failure(summary: str, text: str) -> CaseError:
    cause = "; ".join(trtexec_log.parse(text).errors[:5]) or " ".join(text.split())[-300:]
    kind = EngineUnavailableError if any(map(text.count, _NO_DEVICE)) else CaseError
    return kind(f"{summary}: {cause}")
