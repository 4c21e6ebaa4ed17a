"""`perfsuite doctor --gpu`: a tiny model through every GPU engine, with a line for each."""

import tempfile
import textwrap
from argparse import Namespace
from contextlib import closing
from importlib import resources
from pathlib import Path

from perfsuite.api.running import Bench
from perfsuite.api.selection import empty_selection, selected
from perfsuite.cli.streams import show
from perfsuite.errors import UsageError
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.host.machine import describe_machine
from perfsuite.matrix.case import Case
from perfsuite.report.terminal import figure_text
from perfsuite.results.records import CaseResult
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import ExitCode, run_exit_code

_EXTRA = "perfsuite's cuda12 or cuda13 extra, whichever nvidia-smi names"
_REMEDIES = {
    "torch": "Install a torch that is built for the driver's CUDA: 2.10 for 12, 2.11 on for 13.",
    "torch-compiled": "It needs torch's CUDA build with triton, a C compiler and Python's headers.",
    "onnxruntime-cuda": f"Uninstall onnxruntime and onnxruntime-gpu, then install {_EXTRA}.",
    "onnxruntime-tensorrt": "It needs onnxruntime-cuda to work, and TensorRT 10 for the same CUDA.",
    "tensorrt": f"Install {_EXTRA}.",
    "trtexec": "Put it on PATH, from NVIDIA's libnvinfer-bin package, tar file or container.",
    "iree": "Install perfsuite's iree extra.",
    "ggml": "Build ggml with -DGGML_CUDA=ON, and name the library in PERFSUITE_GGML_LIBRARY.",
    "optimum": "It needs onnxruntime-cuda to work, the diffusion extra, and pip to reach an index.",
    "xformers": "Install the xformers that was built for this torch and CUDA.",
}
_NO_DRIVER = "Install NVIDIA's driver, or start the container with --gpus all."
_WRONG = "It runs but computes wrongly: try another version of it, and do not trust its times."
_WORDS = {"ok": "works", "failed": "wrong", "error": "broken", "skipped": "absent"}
_LONGEST_REASON = 240


def gpu_doctor(arguments: Namespace) -> ExitCode:
    if arguments.matrix:
        raise UsageError("--gpu brings its own models, so it takes no --matrix.")
    template = resources.files("perfsuite.scaffold") / "templates/gpu_engines.toml"
    machine, gpus = describe_machine(), all_gpus("nvidia")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "perfsuite.toml")
        path.write_bytes(template.read_bytes())
        matrix, cases = selected(path, arguments.k, arguments.tags, all_cases=True)
        if not cases:
            raise empty_selection(matrix)
        if isinstance(gpus, str):
            show(_line("broken", "driver", f"{gpus.rstrip('.')}. {_NO_DRIVER}"))
        else:
            show(_line("works", "driver", ", ".join(machine["gpus"])))
        with closing(Bench(matrix, arguments.cache_dir)) as bench:
            for case in cases:
                checked = bench.check(case)
                results.append(bench.measure(case) if checked.status == "ok" else checked)
                show(
                    _line(_WORDS[results[-1].status], case.engine.name, _finding(case, results[-1]))
                )
    cases_found = [result.model_dump() for result in results]
    write_json(arguments.json, {"format": 1, "machine": machine, "cases": cases_found})
    return run_exit_code({result.status for result in results})


def _finding(case: Case, result: CaseResult) -> str:
    if result.status == "ok":
        kind = case.engine.kind
        version = f"{kind} {result.versions[kind]}" if kind in result.versions else "it"
        latency = figure_text(result, "latency", "median")
        unseen = "" if "gpu_memory" in result.metrics else ", but its GPU memory cannot be read"
        return f"{version} agrees with the CPU, and takes {latency} a call{unseen}"
    reason = textwrap.shorten((result.reason or "").partition("\n")[0], _LONGEST_REASON)
    reason = reason.partition(". Install ")[0]  # The remedy knows better what a GPU needs.
    remedy = _WRONG if result.status == "failed" else _REMEDIES[case.engine.name]
    return f"{reason.rstrip('.')}. {remedy}"


def _line(word: str, name: str, text: str) -> str:
    return f"{word:7}{name:21}{text}"
