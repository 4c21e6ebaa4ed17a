"""Builds a serialized engine from an ONNX file."""

import os
from pathlib import Path
from typing import Any

from perfsuite.engines.tensorrt.build_source import BuildOptions, BuildSource
from perfsuite.engines.tensorrt.cuda import require
from perfsuite.errors import CaseError


def build(
    trt: Any, logger: Any, source: BuildSource, options: BuildOptions, timing_cache: Path
) -> bytes:
    builder = trt.Builder(logger)
    flags = 0  # from 11 on, every network is strongly typed
    if trt.__version__.startswith("10.") and not source.needs_fp16_flag:
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = require(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(source.path)):
        errors = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
        raise CaseError(f"TensorRT cannot read {source.path}: {errors[:1500]}")
    config = require(builder.create_builder_config(), "configure the builder")
    if source.needs_fp16_flag:
        config.set_flag(trt.BuilderFlag.FP16)
    if not options.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if options.workspace:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(options.workspace))
    _add_profile(builder, network, config, source)
    saved = timing_cache.read_bytes() if timing_cache.exists() else b""
    timings = config.create_timing_cache(saved)
    if timings is None or not config.set_timing_cache(timings, False):  # damaged, or another GPU's
        timings = require(config.create_timing_cache(b""), "create a timing cache")
        require(config.set_timing_cache(timings, False), "use a timing cache")
    plan = bytes(require(builder.build_serialized_network(network, config), "build the engine"))
    partial = timing_cache.with_suffix(f".{os.getpid()}")
    partial.write_bytes(bytes(config.get_timing_cache().serialize()))
    partial.replace(timing_cache)
    return plan


def _add_profile(builder: Any, network: Any, config: Any, source: BuildSource) -> None:
    inputs = map(network.get_input, range(network.num_inputs))
    shape_inputs = [tensor.name for tensor in inputs if tensor.is_shape_tensor]
    if source.profile or shape_inputs:
        profile = builder.create_optimization_profile()
        for name, shapes in source.profile.items():
            profile.set_shape(name, *shapes)
        for name in shape_inputs:
            if name not in source.values:
                raise CaseError(f"input {name!r} decides a shape, so it must be a few integers")
            profile.set_shape_input(name, *[source.values[name]] * 3)
        require(config.add_optimization_profile(profile) >= 0, "use the shape profile")
