"""Stands in for trtexec, and rejects the flags that its version would. It times nothing."""

import json
import os
import re
import sys
from pathlib import Path

VERSION = os.environ["FAKE_TRTEXEC"]
COMMON = "onnx saveEngine loadEngine skipInference memPoolSize minShapes optShapes maxShapes shapes"
COMMON += " warmUp duration avgRuns verbose exportTimes staticPlugins"
COMMON += " dumpProfile exportProfile separateProfileRun"
BEFORE_11 = "fp16 useCudaGraph useSpinWait noDataTransfers"
KNOWN = {
    "8601": BEFORE_11,
    "101601": f"{BEFORE_11} stronglyTyped",
    "110000": "noCudaGraph noSpinWait includeDataTransfers",
}[VERSION]


def say(level, text):
    print(f"[01/02/2026-03:04:05] [{level}] {text}", file=sys.stderr if level in "WE" else None)


def main(flags):
    if unknown := set(flags) - {*COMMON.split(), *KNOWN.split()}:
        return say("E", f"Unknown option: --{unknown.pop()}")
    if not re.fullmatch(r"workspace:\d+", flags.get("memPoolSize", "workspace:1")):
        return say("E", "a suffix makes the pool size bytes")
    if "saveEngine" in flags:
        return Path(flags["saveEngine"]).write_bytes(Path(flags["onnx"]).read_bytes())
    assert Path(flags["loadEngine"]).is_file()
    milliseconds = float(os.environ.get("FAKE_MS", 2))
    if "exportProfile" in flags:
        layers = [
            {"count": 9},
            {"name": "gemm", "averageMs": milliseconds, "medianMs": milliseconds},
        ]
        Path(flags["exportProfile"]).write_text(json.dumps(layers))
    if "dumpProfile" in flags and "separateProfileRun" not in flags:
        return True
    if warning := os.environ.get("FAKE_WARNING"):
        say("W", warning)
    say("I", f"Throughput: {1000 / milliseconds / float(os.environ.get('FAKE_GAPS', 1)):g} qps")
    if "exportTimes" in flags:
        query = {"h2dMs": 0.25, "computeMs": milliseconds, "d2hMs": 0.5}
        query["latencyMs"] = sum(query.values())
        Path(flags["exportTimes"]).write_text(json.dumps([query] * 20))
    return True


if __name__ == "__main__":
    with Path(os.environ["FAKE_CALLS"]).open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    print(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{VERSION}] # trtexec", flush=True)
    if sys.argv[1:] != ["--help"]:
        passed = main(dict(flag[2:].partition("=")[::2] for flag in sys.argv[1:]))
        print(f"&&&& {'PASSED' if passed else 'FAILED'} TensorRT.trtexec [TensorRT v{VERSION}]")
        sys.exit(not passed)
