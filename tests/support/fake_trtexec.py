"""Stands in for trtexec 8.6, 10.16 or 11.1, by the rules in their samples/common sources.

It refuses the options, nodes, shapes and input files that they refuse, and warns where they do.
Its outputs are onnxruntime's. It times nothing: FAKE_MS says how long a query takes.
"""

import json
import math
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

VERSION = os.environ["FAKE_TRTEXEC"]
MAJOR = {"8601": 8, "101601": 10, "110100": 11}[VERSION]
KNOWN_IN = {
    (8, 10, 11): """allowGPUFallback avgRuns avgTiming builderOptimizationLevel device directIO
        dumpLayerInfo dumpOutput dumpProfile dumpRawBindingsToFile duration dynamicPlugins
        exportLayerInfo exportOutput exportProfile exportTimes exposeDMA idleTime infStreams
        inputIOFormats iterations loadEngine loadInputs maxAuxStreams maxShapes memPoolSize
        minShapes noBuilderCache noDataTransfers noTF32 onnx optShapes outputIOFormats percentile
        plugins profilingVerbosity saveEngine separateProfileRun shapes skipInference sleepTime
        sparsity staticPlugins tacticSources threads timingCacheFile useCudaGraph useSpinWait
        verbose warmUp""",
    (8, 10): "best calib fp16 fp8 int8 layerOutputTypes layerPrecisions precisionConstraints",
    (10, 11): "allocationStrategy maxTactics stronglyTyped useProfile weightStreamingBudget",
    (8,): "batch buildOnly explicitBatch heuristic maxBatch minTiming workspace",
    (10,): "bf16 int4",
    (11,): "includeDataTransfers noCudaGraph noSpinWait",
}
KNOWN = {name for majors, names in KNOWN_IN.items() if MAJOR in majors for name in names.split()}
REPEATABLE = {"plugins", "staticPlugins", "dynamicPlugins"}
SPELLED = {"float32": "fp32", "float16": "fp16"}


class RefusedError(Exception):
    pass


def say(level, text):
    stream = sys.stderr if level in "WE" else sys.stdout
    print(f"[01/02/2026-03:04:05] [{level}] {text}", file=stream, flush=True)


def spell(shape, between="x"):
    return between.join(map(str, shape))


def parse(arguments):
    pairs = [each.removeprefix("--").partition("=")[::2] for each in arguments]
    for name, count in Counter(name for name, _ in pairs).items():
        if name not in KNOWN or (count > 1 and name not in REPEATABLE):
            raise RefusedError(f"Unknown option: --{name}")
    flags = dict(pairs)
    if not re.fullmatch(r"(\w+:\d+,?)+", flags.get("memPoolSize", "workspace:1")):
        raise RefusedError("a suffix makes the pool size bytes")
    if not flags.get("builderOptimizationLevel", "3").isdigit():
        raise RefusedError("stoi")
    for name in {"fp16", "int8", "bf16", "fp8", "int4"} & {*flags}:
        if "stronglyTyped" in flags:
            why = f"Invalid usage, setting {name} mode is not allowed if graph is strongly typed."
            say("W", f"{why} Disabling BuilderFlag::k{name.upper()}.")
    return flags


def listed(flags, name):
    """A name with a colon is quoted."""
    found = re.findall(r"(?:'([^']*)'|([^:,]*)):([^,]*)", flags.get(name, ""))
    return {quoted or plain: value for quoted, plain, value in found}


def shapes(flags, name):
    return {key: [*map(int, value.split("x"))] for key, value in listed(flags, name).items()}


def build(flags):
    import onnx

    from support.tensorrt_table import parser_errors

    model = onnx.load(flags["onnx"])
    if errors := parser_errors(model):
        raise RefusedError(f"[TRT] {errors[0]}")
    inputs = {}
    for each in model.graph.input:
        tensor = each.type.tensor_type
        axes = [axis.dim_value if axis.HasField("dim_value") else -1 for axis in tensor.shape.dim]
        ones = [abs(axis) for axis in axes]
        if -1 in axes and each.name not in listed(flags, "optShapes"):
            why = f"Dynamic dimensions required for input: {each.name}, but no shapes were provided"
            say("W", f"{why}. Automatically overriding shape to: {spell(ones)}")
        low, high = (shapes(flags, f"{end}Shapes").get(each.name, ones) for end in ("min", "max"))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        inputs[each.name] = {"dtype": dtype, "low": low, "high": high}
    model_bytes = model.SerializeToString()
    Path(flags["saveEngine"]).write_bytes(json.dumps(inputs).encode() + b"\n" + model_bytes)


def size_inputs(flags, inputs):
    given = shapes(flags, "shapes")
    for flag in ("shapes", "loadInputs"):
        if listed(flags, flag).keys() - inputs.keys():
            raise RefusedError(f"Invalid tensor names found in --{flag} flag.")
    for name, each in inputs.items():
        low, high = each["low"], each["high"]
        each["shape"] = low if low == high else given.get(name)
        if each["shape"] is None:
            each["shape"] = [a if a == b else 1 for a, b in zip(low, high, strict=True)]
            why = f"Shape missing for input with dynamic shape: {name}"
            say("W", f"{why}Automatically setting shape to: {spell(each['shape'])}")
        if not all(a <= n <= b for a, n, b in zip(low, each["shape"], high, strict=True)):
            raise RefusedError("[TRT] Set dimension does not satisfy any optimization profiles.")
        if file := listed(flags, "loadInputs").get(name):
            bits = int(re.sub(r"\D", "", each["dtype"]) or 8)
            if Path(file).stat().st_size != math.prod(each["shape"]) * bits // 8:
                raise RefusedError(f"Unexpected file size for input file: {file}.")


def compute(flags, inputs, model):
    import numpy as np
    import onnxruntime

    files, random = listed(flags, "loadInputs"), np.random.default_rng()
    fed = {}
    for name, each in inputs.items():
        dtype, shape = each["dtype"], each["shape"]
        if name in files:
            fed[name] = np.fromfile(files[name], dtype).reshape(shape)
        else:  # integers stay 0, as a GPU survives an index out of range and onnxruntime does not
            fed[name] = np.asarray(random.uniform(-1, 1, shape)).astype(dtype)
    session = onnxruntime.InferenceSession(model)
    names = [each.name for each in session.get_outputs()]
    error = float(os.environ.get("FAKE_ERROR", 0))
    results = [
        np.asarray(each * (1 + error), each.dtype) if error else each
        for each in session.run(names, fed)
    ]
    return fed, dict(zip(names, results, strict=True))


def write_tensors(flags, inputs, model):
    fed, outputs = compute(flags, inputs, model)
    exported = []
    for kind, arrays in (("input", fed), ("output", outputs)):
        for name, array in arrays.items():
            dtype, axes = SPELLED.get(array.dtype.name, array.dtype.name), spell(array.shape, ".")
            size = f"with dimensions {spell(array.shape)}" + f" and type {dtype}" * (MAJOR > 8)
            say("I", f"{kind.title()} binding for {name} {size} is created.")
            if "dumpRawBindingsToFile" in flags:
                file = re.sub(r"[^\w.-]", "_", f"{name}.{kind}.{axes}.{dtype}.raw")
                about = f"(with datatype {dtype} and dimensions {axes})"
                say("I", f"Writing file for {kind} binding {name} {about} to {file}")
                array.tofile(file)
    for name, array in outputs.items():
        values = ", ".join(f"{each:g}" for each in array.ravel().tolist())
        fields = [f'"name" : "{name}"', f'"dimensions" : "{spell(array.shape)}"']
        exported.append("{ " + "\n  , ".join([*fields, f'"values" : [ {values} ]']) + "\n  }\n")
    if "exportOutput" in flags:
        Path(flags["exportOutput"]).write_text(f"[\n  {', '.join(exported)}]\n")


def run(flags):
    if not Path(flags["loadEngine"]).is_file():
        raise RefusedError(f"Error opening engine file: {flags['loadEngine']}")
    header, _, model = Path(flags["loadEngine"]).read_bytes().partition(b"\n")
    inputs = json.loads(header)
    size_inputs(flags, inputs)
    if {"dumpRawBindingsToFile", "exportOutput"} & {*flags}:
        write_tensors(flags, inputs, model)
    milliseconds = float(os.environ.get("FAKE_MS", 2))
    if "exportProfile" in flags:
        layer = {"name": "gemm", "averageMs": milliseconds, "medianMs": milliseconds}
        Path(flags["exportProfile"]).write_text(json.dumps([{"count": 9}, layer]))
    is_profiled = {"dumpProfile", "exportProfile"} & {*flags}
    if is_profiled and MAJOR < 11 and "separateProfileRun" not in flags:
        return
    if warning := os.environ.get("FAKE_WARNING"):
        say("W", warning)
    say("I", f"Average on {flags.get('avgRuns', 10)} runs - GPU latency: {milliseconds:g} ms")
    say("I", f"Throughput: {1000 / milliseconds / float(os.environ.get('FAKE_GAPS', 1)):g} qps")
    if "exportTimes" in flags:
        time.sleep(float(os.environ.get("FAKE_SECONDS", 0)))
        query = {"h2dMs": 0.25, "computeMs": milliseconds, "d2hMs": 0.5}
        query["latencyMs"] = sum(query.values())
        Path(flags["exportTimes"]).write_text(json.dumps([query] * 20))


def main(arguments):
    if "--help" in arguments:
        return 0
    verdict = "PASSED"
    try:
        flags = parse(arguments)
        if "verbose" in flags:
            say("V", "[TRT] Registered plugin creator")
        (build if "onnx" in flags else run)(flags)
    except RefusedError as error:
        say("E", error)
        verdict = "FAILED"
    print(f"&&&& {verdict} TensorRT.trtexec [TensorRT v{VERSION}]")
    return verdict == "FAILED"


if __name__ == "__main__":
    with Path(os.environ["FAKE_CALLS"]).open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    print(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{VERSION}] # trtexec", flush=True)
    sys.exit(main(sys.argv[1:]))
