"""A plug-in imports only these names. They are public, and docs/plugins.md describes them."""

from perfsuite.base.libraries import import_library
from perfsuite.base.streaming import tokens_arrived
from perfsuite.base.tensors import coarsest, to_numpy
from perfsuite.errors import CaseError, EngineUnavailableError, ProgramError
from perfsuite.sdk.components import (
    Call,
    Component,
    GenerationComponent,
    OnnxComponent,
    PythonComponent,
    Tensors,
    TensorType,
    TorchModel,
)
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.dataset import DatasetOptions, DatasetWorkload
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.metric import Figures, Metric
from perfsuite.sdk.onnx_export import as_onnx, export_onnx, output_name
from perfsuite.sdk.options import (
    JOB,
    UNDER_TEST,
    Command,
    Count,
    Doc,
    Duration,
    EngineOptions,
    Names,
    PathText,
    Size,
    Traits,
    WorkloadOptions,
    one_of,
)
from perfsuite.sdk.probe import Probe
from perfsuite.sdk.profiler import Node, Profiler
from perfsuite.sdk.server import ServerProcess
from perfsuite.sdk.workload import Member, Workload

__all__ = [
    "JOB",
    "UNDER_TEST",
    "Call",
    "CaseError",
    "Command",
    "Component",
    "Context",
    "Count",
    "DatasetOptions",
    "DatasetWorkload",
    "Doc",
    "Duration",
    "Engine",
    "EngineOptions",
    "EngineUnavailableError",
    "Figures",
    "GenerationComponent",
    "LoadedComponent",
    "Member",
    "Metric",
    "Names",
    "Node",
    "OnnxComponent",
    "PathText",
    "Prepared",
    "Probe",
    "Profiler",
    "ProgramError",
    "PythonComponent",
    "ServerProcess",
    "Size",
    "TensorType",
    "Tensors",
    "TorchModel",
    "Traits",
    "Workload",
    "WorkloadOptions",
    "as_onnx",
    "coarsest",
    "export_onnx",
    "import_library",
    "one_of",
    "output_name",
    "to_numpy",
    "tokens_arrived",
]
