"""The real onnxruntime-gpu, on CUDA libraries with no GPU behind them."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from perfsuite.base.cache import Cache
from perfsuite.base.files import digest_files
from perfsuite.base.locations import cache_dir
from support import hollow_cuda

REQUIREMENT = "onnxruntime-gpu==1.32.0"
_HERE = Path(__file__).parent
_LOAD = """
import json, sys
from perfsuite.job import Job
from perfsuite.errors import CaseError

outcomes = []
for spec in json.load(sys.stdin):
    notes = []
    try:
        job = Job(spec, lambda kind, text: notes.append(text))
        job.load(job.prepare())
        precision = max(part.precision for part in job._loaded.values())
        outcomes.append({"notes": notes, "precision": precision, **job.details()})
    except CaseError as error:
        outcomes.append({"error": str(error), "category": error.perfsuite_category})
print("\\n" + json.dumps(outcomes))
"""
_PARTITION = """
import json, sys, onnxruntime as ort
from perfsuite.engines.onnxruntime import assignment, cuda_libraries

cuda_libraries.preload(ort)
options = ort.SessionOptions()
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
left = []
for path in json.load(sys.stdin):
    taken = assignment.assignment(ort.InferenceSession(path, options, ["CUDAExecutionProvider"]))
    assert taken.pop("CUDAExecutionProvider")
    left.append([operator for nodes in taken.values() for _, operator in nodes])
print("\\n" + json.dumps(left))
"""


@cache
def variables():
    """Each wheel has a folder of its own, as under `requires`."""

    def build(folder):
        install = ["install", "-q", "--no-deps", "--target", folder / "overlay", REQUIREMENT]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        capi = folder / "overlay/onnxruntime/capi"
        hollow_cuda.build(capi.glob("*providers_[ct]*.so"), folder / "site", folder / "system")

    key = [REQUIREMENT, sys.version, digest_files(sorted(_HERE.glob("hollow_*.*")))]
    folder = Cache(cache_dir(), print).fetch("overlays", key, build)
    paths = [folder / "overlay", folder / "site", *filter(None, [os.getenv("PYTHONPATH")])]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "LD_LIBRARY_PATH": str(folder / "system"),
    }


def load_on_gpu(specs):
    """For each job's spec, its details and notes once loaded, or its error."""
    return _ask(_LOAD, specs)


def left_on_the_cpu(paths):
    """For each ONNX file, the operators that the CUDA provider does not take."""
    return _ask(_PARTITION, list(map(str, paths)))


def _ask(script, question):
    command, env = [sys.executable, "-c", script], os.environ | variables()
    printed = subprocess.check_output(command, input=json.dumps(question), text=True, env=env)
    return json.loads(printed.splitlines()[-1])
