"""Stands in for tensorrt. It computes with onnxruntime, and rejects what the real one would.

Its public names and parameters are checked against the real bindings, in test_gpu_libraries.py.
"""

import ctypes
import enum
import math
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from support import fake_cuda
from support.tensorrt_table import parser_errors

__version__ = "11.4.0"

NetworkDefinitionCreationFlag = enum.IntEnum("_", ["STRONGLY_TYPED"])
BuilderFlag = enum.Enum("_", ["FP16", "TF32"])
TensorLocation = enum.Enum("_", ["DEVICE", "HOST"])
MemoryPoolType = enum.Enum("_", ["WORKSPACE"])
TensorIOMode = enum.Enum("_", ["INPUT", "OUTPUT"])
ExecutionContextAllocationStrategy = enum.Enum("_", ["USER_MANAGED"])

_TYPES = {
    "float": ("FLOAT", "float32"),
    "float16": ("HALF", "float16"),
    "int32": ("INT32", "int32"),
    "int64": ("INT64", "int64"),
    "bool": ("BOOL", "bool"),
}
_builds = []
_contexts = weakref.WeakSet()


_LAYOUT = "LINEAR"  # A saved engine may have another.


class Logger:
    WARNING = 2

    def __init__(self, min_severity):
        pass


class IProfiler:
    def __init__(self):
        self._initialised = True


def init_libnvinfer_plugins(logger, namespace):
    return True


class OnnxParser:
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._model = onnx.load(model)
        self._errors = parser_errors(self._network._model)
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


def _shape_inputs(model):
    """Those whose values decide a shape."""
    positions = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3}
    deciding = {
        name
        for node in model.graph.node
        for index, name in enumerate(node.input)
        if positions.get(node.op_type) == index
    }
    return deciding & {each.name for each in model.graph.input}


class INetworkDefinition:
    num_inputs = property(lambda self: len(self._model.graph.input))

    def __init__(self, strongly_typed):
        self._strongly_typed = strongly_typed

    def get_input(self, index):
        name = self._model.graph.input[index].name
        return SimpleNamespace(name=name, is_shape_tensor=name in _shape_inputs(self._model))


class IOptimizationProfile:
    def __init__(self):
        self._shapes, self._values = {}, {}

    def set_shape_input(self, input, min, opt, max):
        self._values[input] = min, opt, max

    def set_shape(self, input, min, opt, max):
        assert all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True))
        self._shapes[input] = min, opt, max


class ITimingCache:
    def __init__(self, data):
        self._data = data

    def serialize(self):
        return self._data + b"t"


class IBuilderConfig:
    def __init__(self):
        self._facts = {"fp16": False, "tf32": True, "shapes": {}, "values": {}}

    def set_flag(self, flag):
        assert __version__.startswith("10."), "11 has no FP16 flag"
        self._facts["fp16"] = True

    def clear_flag(self, flag):
        self._facts[flag.name.lower()] = False

    def set_memory_pool_limit(self, pool, pool_size):
        assert isinstance(pool_size, int)
        self._facts["workspace"] = pool_size

    def add_optimization_profile(self, profile):
        self._facts |= {"shapes": profile._shapes, "values": profile._values}
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        return (
            None if serialized_timing_cache.strip(b"t") else ITimingCache(serialized_timing_cache)
        )

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        self._facts["timings"] = cache._data
        return True

    def get_timing_cache(self):
        return self._timings


class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        return INetworkDefinition(bool(flags))

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        facts = config._facts | {"model": network._model.SerializeToString()}
        inputs = onnxruntime.InferenceSession(facts["model"]).get_inputs()
        dynamic = {node.name for node in inputs if not all(type(n) is int for n in node.shape)}
        if dynamic != set(facts["shapes"]) or (facts["fp16"] and network._strongly_typed):
            return None
        if _shape_inputs(network._model) != set(facts["values"]):
            return None
        _builds.append(facts)
        return pickle.dumps((__version__, facts))


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        version, facts = pickle.loads(serialized_engine)
        return ICudaEngine(facts) if version == __version__ else None


class ICudaEngine:
    num_io_tensors = property(lambda self: len(self._nodes))
    device_memory_size_v2 = property(lambda self: len(self._facts["model"]))

    def __init__(self, facts):
        self._facts = facts
        self._session = onnxruntime.InferenceSession(facts["model"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._nodes = {n.name: n for n in self._session.get_inputs() + self._session.get_outputs()}

    def get_tensor_name(self, index):
        return list(self._nodes)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return TensorLocation.HOST if name in self._facts["values"] else TensorLocation.DEVICE

    def get_tensor_format(self, name):
        return SimpleNamespace(name=_LAYOUT)

    def get_tensor_dtype(self, name):
        label, dtype = _TYPES[self._nodes[name].type[len("tensor(") : -1]]
        return SimpleNamespace(name=label, itemsize=np.dtype(dtype).itemsize, numpy=dtype)

    def get_tensor_shape(self, name):
        return [axis if type(axis) is int else -1 for axis in self._nodes[name].shape]

    def create_execution_context(self, strategy):
        return IExecutionContext(self)


class IExecutionContext:
    profiler = None

    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._scratch = engine, {}, {}, None
        _contexts.add(self)

    def set_input_shape(self, name, shape):
        fixed = [self._engine.get_tensor_shape(name)] * 3
        low, _, high = self._engine._facts["shapes"].get(name, fixed)
        self._shapes[name] = shape
        return all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True))

    def get_tensor_shape(self, name):
        if name not in self._shapes:
            inputs = self._engine._inputs
            zeros = {n: np.zeros(self._shapes[n], self._dtype(n)) for n in inputs}
            if not set(self._engine._facts["values"]) <= set(self._addresses):
                return (-1,)
            zeros |= {n: self._view(n) for n in self._engine._facts["values"]}
            self._shapes[name] = self._engine._session.run([name], zeros)[0].shape
        return self._shapes[name]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return (memory in fake_cuda.memory) != (name in self._engine._facts["values"])

    def set_device_memory(self, memory, size):
        assert self._engine.device_memory_size_v2 <= size <= fake_cuda.memory[memory][1]
        self._scratch = memory

    def execute_async_v3(self, stream_handle):
        if (
            set(self._addresses) != set(self._engine._nodes)
            or self._scratch not in fake_cuda.memory
        ):
            return False
        fake_cuda.submit(stream_handle, self._compute)
        if self.profiler:
            assert self.profiler._initialised
            for node in onnx.load_from_string(self._engine._facts["model"]).graph.node:
                self.profiler.report_layer_time(node.name or node.op_type, 1.0)
        return True

    def _dtype(self, name):
        return self._engine.get_tensor_dtype(name).numpy

    def _view(self, name):
        size = math.prod(self._shapes[name]) * np.dtype(self._dtype(name)).itemsize
        if name not in self._engine._facts["values"]:
            assert size <= fake_cuda.memory[self._addresses[name]][1]
        raw = (ctypes.c_char * size).from_address(self._addresses[name])
        return np.frombuffer(raw, self._dtype(name)).reshape(self._shapes[name])

    def _compute(self):
        inputs = self._engine._inputs
        outputs = [name for name in self._engine._nodes if name not in inputs]
        results = self._engine._session.run(outputs, {name: self._view(name) for name in inputs})
        for name, result in zip(outputs, results, strict=True):
            self._view(name)[...] = result
