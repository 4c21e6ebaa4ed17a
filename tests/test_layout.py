"""What import-linter cannot hold: the root's size, the core's words, and the names that stay."""

import ast
import graphlib
import pkgutil
import re
from importlib import metadata
from pathlib import Path

import grimp
import pytest

import perfsuite

PACKAGE = Path(perfsuite.__file__).parent
CORE = (
    "api",
    "comparing",
    "environments",
    "host",
    "investigating",
    "matrix",
    "measuring",
    "results",
    "verdict",
)
RELEASED_TARGETS = {
    "engines": "ggml.engine:GgmlEngine iree:IreeEngine onnxruntime:OnnxRuntimeEngine "
    "optimum:OptimumEngine python:PythonEngine tensorrt.engine:TensorRtEngine torch:TorchEngine "
    "trtexec.engine:TrtexecEngine",
    "workloads": "conv:ConvWorkload diffusion.workload:DiffusionWorkload onnx:OnnxWorkload "
    "python:PythonWorkload plan:PlanWorkload transformers:TransformersWorkload",
}


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("perfsuite", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("folder", [*CORE, "worker"])
def test_the_cores_code_names_no_engine(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        code = ast.unparse(ast.parse(path.read_text()))
        found = re.findall(
            r"(?i)tensorrt|trtexec|onnxruntime|ggml|iree|openvino|optimum|torch", code
        )
        assert not found, path


def test_what_installed_metadata_and_users_files_name_is_where_it_was():
    names = ["cli:main", "pytest_plugin:pytest_configure", "errors:CaseError"]
    names += ["asv_plugin:setup", "asv_plugin:benchmarks"]
    for group, targets in RELEASED_TARGETS.items():
        released = {f"perfsuite.{group}.{target}" for target in targets.split()}
        assert released <= {p.value for p in metadata.entry_points(group=f"perfsuite.{group}")}
        names += [target.removeprefix("perfsuite.") for target in released]
    assert all(pkgutil.resolve_name(f"perfsuite.{name}") for name in names)


@pytest.mark.parametrize(
    "names",
    [
        "time_to_first_token|time_per_token|tokens_per_second|FIRST_TOKEN|PER_TOKEN|OF_A_STREAM",
        r"latency_p\d|latency_p{|TAILS|tail_threshold",
        r"memory_growth|\bGROWTH\b|growth_floor",
    ],
)
def test_a_family_of_metrics_is_named_in_four_files_at_most(names):
    files = (path for path in PACKAGE.rglob("*.py") if not {"engines", "report"} & {*path.parts})
    assert 0 < len([path for path in files if re.search(names, path.read_text())]) <= 4


def test_the_architecture_follows_a_comparison_through_real_classes():
    page = (PACKAGE.parent / "docs/architecture.md").read_text()
    steps = re.findall(r"(?m)^\d+\. `(\w+)` \(`(.*?)`\)", page)
    assert 10 < len(steps) <= 15
    for name, file in steps:
        assert re.search(rf"(?m)^class {name}\b", (PACKAGE / file).read_text()), name
