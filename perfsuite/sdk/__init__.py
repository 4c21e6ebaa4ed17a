"""What a plug-in imports. These names are public; docs/plugins.md describes them."""

from perfsuite.base.libraries import import_library
from perfsuite.base.streaming import tokens_arrived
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
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.metric import Figures, Metric
from perfsuite.sdk.options import (
    JOB,
    UNDER_TEST,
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
from perfsuite.sdk.workload import Workload

__all__ = [
    "JOB",
    "UNDER_TEST",
    "Call",
    "CaseError",
    "Component",
    "Context",
    "Count",
    "Doc",
    "Duration",
    "Engine",
    "EngineOptions",
    "EngineUnavailableError",
    "Figures",
    "GenerationComponent",
    "LoadedComponent",
    "Metric",
    "Names",
    "OnnxComponent",
    "PathText",
    "Prepared",
    "Probe",
    "ProgramError",
    "PythonComponent",
    "Size",
    "TensorType",
    "Tensors",
    "TorchModel",
    "Traits",
    "Workload",
    "WorkloadOptions",
    "import_library",
    "one_of",
    "tokens_arrived",
]
