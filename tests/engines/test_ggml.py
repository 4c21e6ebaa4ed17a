import json
import math
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import GATE, QUICK

from perfsuite.engines.ggml.library import default_folder
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.check import Checker

pytestmark = pytest.mark.engines

ENGINES = """
[engines]
ggml-im2col = { kind = "ggml", path = "im2col" }
ggml-direct = { kind = "ggml", path = "direct" }
plan-im2col = { kind = "ggml", path = "im2col", plan_only = true }
plan = { kind = "ggml", path = "direct", plan_only = true }
cuda = { kind = "ggml", path = "direct", backend = "cuda" }
torch = { kind = "torch" }
ort = { kind = "onnxruntime" }
"""
BOTH = ["ggml-im2col", "ggml-direct"]


def matrix_text(engines, block="", **options):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    blocks = f'[[matrix]]\nworkload = "c"\nengine = {json.dumps(engines)}\n{block}\n'
    return f'{ENGINES}[workloads.c]\nkind = "conv"\n{keys}{blocks}'


@st.composite
def convolutions(draw):
    op = draw(st.sampled_from(["conv3d", "conv2d", "depthwise"]))
    axes = 3 if op == "conv3d" else 2

    def per_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(axes)]

    kernel, dilation, padding = per_axis(1, 3), per_axis(1, 3), per_axis(0, 2)
    smallest = [d * (k - 1) + 1 - 2 * p for k, d, p in zip(kernel, dilation, padding, strict=True)]
    size = [max(1, least) + more for least, more in zip(smallest, per_axis(0, 6), strict=True)]
    stride = per_axis(1, 3)
    if math.prod(size[1:]) < 8 and draw(st.integers(0, 3)) == 3:
        size[0], stride[0] = 66_000, 1  # wider than 16 bits count
    return {
        "op": op,
        "size": size,
        "kernel": kernel,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "batch": draw(st.integers(1, 3)),
        "in_channels": draw(st.integers(1, 5)),
        "kernel_dtype": draw(st.sampled_from(["f32", "f16"])),
        "layout": draw(st.sampled_from(["contiguous", "strided"])),
        "values": draw(st.sampled_from(["integers", "normal"])),
    } | ({} if op == "depthwise" else {"out_channels": draw(st.integers(1, 4))})


@settings(max_examples=50)
@given(options=convolutions())
def test_both_paths_match_float64_and_each_other_on_any_geometry(tmp_path_factory, options):
    engines = BOTH
    if options["op"] == "depthwise":  # on 0.15.3, each path is right for one kernel type
        engines = [BOTH[options["kernel_dtype"] == "f32"]]
    path = tmp_path_factory.mktemp("conv") / "perfsuite.toml"
    path.write_text(QUICK + matrix_text(engines, **options))
    matrix = load_matrix(path)
    checker = Checker(SideSetup.of(matrix), Host(path.parent))
    for result in map(checker.check, matrix.cases):
        assert result.status == "ok", f"{result.id}: {result.reason}"
        assert options["values"] == "normal" or result.figure("max_abs_error") == 0


def test_torch_and_onnxruntime_run_the_same_convolution(project):
    options = {"op": "3d", "shape": [3, 4, 9, 8, 7, 3, 2, 1], "stride": [2, 1, 1], "batch": 2}
    project.matrix(matrix_text([*BOTH, "torch", "ort"], padding=[2, 0, 1], **options))
    outcome = project.perfsuite("check")
    assert outcome.code == 0, outcome.output


def test_a_run_gives_gflops_and_both_parts_of_the_buffer(project):
    project.matrix(matrix_text(BOTH, shape=[8, 4, 34, 34, 3, 3]))
    for case in project.perfsuite("run").cases.values():
        figures = {name: metric["summary"]["median"] for name, metric in case["metrics"].items()}
        assert figures["gflops"] * figures["latency"] == pytest.approx(2 * 72 * 4 * 32 * 32 / 1e9)
        assert figures["compute_buffer"] == figures["allocator_buffer"] + figures["work_buffer"]
    assert figures["work_buffer"] >= 16 * 2**20


def test_plan_only_gives_the_memory_of_a_shape_too_large_to_run(project):
    shape = [320, 320, 104, 158, 8, 3, 3, 3]
    project.matrix(matrix_text(["plan-im2col", "plan"], op="conv3d", shape=shape, padding=1))
    cases = project.perfsuite("run").cases
    sizes = {n: c["metrics"]["allocator_buffer"]["summary"]["max"] for n, c in cases.items()}
    assert {name: round(size / 2**20, 2) for name, size in sizes.items()} == {
        "c-plan-im2col": 2326.80,
        "c-plan-direct": 160.47,
    }
    assert "latency" not in cases["c-plan-direct"]["metrics"]
    assert project.perfsuite("compare", ".").code == 0


def test_the_f16_depthwise_fault_is_caught_and_can_be_declared(project):
    def check(block, dtype="f16"):
        options = {"op": "depthwise", "shape": [4, 8, 8, 3, 3], "kernel_dtype": dtype}
        project.matrix(matrix_text(BOTH[1:], block, **options))
        return project.perfsuite("check").only

    assert "against float64" in check("")["reason"]
    fault = 'known_faults = { reason = "reads f16 as f32", library = "ggml<0.20.2" }'
    assert check(fault)["reason"].startswith("expected failure: reads f16 as f32")
    assert check(fault.replace("<", ">="))["status"] == "failed"
    mended = check(fault, "f32")
    assert (mended["status"], "it passes" in mended["reason"]) == ("failed", True)


@pytest.mark.parametrize(
    ("engine", "options", "code", "complaint"),
    [
        (0, {"size": 2, "stride": 2}, 2, "the kernel spans 3 in width"),
        (0, {"stride": 0}, 2, "at least 1"),
        (0, {"kernel_dtype": "bf16"}, 2, "aborts on bfloat16"),
        (0, {"op": "dw", "in_channels": 2, "out_channels": 3}, 2, "as many"),
        (0, {"shape": [1, 2, 3]}, 2, "IC, OC, IW"),
        (0, {"size": 2**40}, 2, "too large"),
        (0, {"op": "dw", "kernel_dtype": "f32"}, 3, "refused: conv_2d_dw aborts"),
        (1, {"shape": [2**20, 1, 3, 3, 3, 3]}, 3, "refused: one patch"),
        (2, {}, 3, "has no cuda device, only: CPU"),
    ],
)
def test_what_ggml_would_get_wrong_never_reaches_it(project, engine, options, code, complaint):
    project.matrix(matrix_text([[*BOTH, "cuda"][engine]], **options))
    outcome = project.perfsuite("run")
    assert (outcome.code, complaint in outcome.output) == (code, True), outcome.output


def test_an_abort_costs_one_case_and_shows_the_assertion(project):
    project.write(
        "site/sitecustomize.py",
        """
        import builtins
        plain = builtins.__import__
        def unguarded(name, *args, **kwargs):
            module = plain(name, *args, **kwargs)
            if name == "perfsuite.engines.ggml.graph":
                module.Library.cont = lambda self, context, tensor: tensor
            return module
        builtins.__import__ = unguarded
        """,
    )
    project.matrix(matrix_text([BOTH[0], "ort"], op="dw", in_channels=2, layout="strided"))
    outcome = project.perfsuite("run", env={"PYTHONPATH": str(project.root / "site")})
    aborted, other = outcome.cases.values()
    assert ("SIGABRT" in aborted["reason"], "GGML_ASSERT" in aborted["reason"]) == (True, True)
    assert other["status"] == "ok"


def test_each_side_of_a_comparison_takes_its_own_build(project):
    copy = shutil.copytree(default_folder() / "lib", project.root.parent / "my build")
    project.matrix(matrix_text(BOTH[:1], in_channels=8), defaults=GATE.replace("50%", "100%"))
    case = project.perfsuite("compare", ".", "--head-ggml", copy).only
    assert case["verdict"] == "unchanged"
    assert [str(copy) in case[side]["details"]["library"] for side in ("base", "head")] == [0, 1]
    empty = project.perfsuite("compare", ".", "--base-ggml", project.root)
    assert (empty.code, "no libggml" in empty.output) == (2, True)


def test_rank_puts_engines_side_by_side(project):
    project.write(
        "bench.py", "import os, time\ndef nap(): return lambda: time.sleep(float(os.environ['S']))"
    )
    project.matrix(
        """
        [engines]
        quick = { kind = "python", env.S = 0.02 }
        "slow|one" = { kind = "python", env.S = 0.08 }
        [workloads]
        nap = { kind = "python", factory = "bench:nap" }
        [[matrix]]
        workload = "nap"
        engine = ["quick", "slow|one"]
        """,
        defaults=GATE,
    )
    outcome = project.perfsuite("rank", "--markdown", "table.md")
    assert outcome.code == 0, outcome.output
    assert outcome.only["metrics"]["latency"]["ratio"] > 2
    header, _, first, second, *_ = (project.root / "table.md").read_text().splitlines()
    assert header.startswith("| job | candidate | standing | latency | memory |")
    assert first.startswith("| nap | quick | winner |")
    assert second.startswith(r"|  | slow\|one | behind |")
