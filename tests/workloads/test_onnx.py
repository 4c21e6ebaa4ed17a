import pytest
from support.models import save_matmul

pytestmark = pytest.mark.engines

MATRIX = """
[engines.ort]
kind = "onnxruntime"
{engine}
[workloads.net]
kind = "onnx"
path = "mes modèles/net.onnx"
[[matrix]]
workload = "net"
engine = "ort"
{block}
"""


@pytest.fixture
def model(project):
    path = project.root / "mes modèles" / "net.onnx"
    save_matmul(path)
    return path


def run(project, *, engine="", block="", command="run"):
    project.matrix(MATRIX.format(engine=engine, block=block))
    return project.perfsuite(command)


def test_params_size_dynamic_axes_and_throughput_counts_the_batch(project, model):
    save_matmul(model, ("batch", 64))
    outcome = run(project, block="params = { batch = [1, 8] }")
    assert outcome.code == 0, outcome.output
    case = outcome.cases["net-ort-batch_8"]
    metrics = {name: metric["summary"]["mean"] for name, metric in case["metrics"].items()}
    assert metrics["throughput"] * metrics["latency"] == pytest.approx(8)
    assert "onnxruntime" in case["versions"]
    assert "torch" not in case["versions"]
    assert "mean 'batch'" in run(project, block="params = { bach = 2 }").only["reason"]


def test_external_data_is_loaded_and_is_part_of_the_recorded_digest(project, model):
    digests = []
    for scale in (2, 3):
        model.with_name("w.bin").unlink(missing_ok=True)
        save_matmul(model, scale=scale, save_as_external_data=True, location="w.bin")
        digests.append(run(project).only["details"]["model_sha256"])
    assert digests[0] != digests[1]
    model.with_name("w.bin").unlink()
    assert "w.bin" in run(project).only["reason"]


def test_session_options_reach_onnxruntime(project, model):
    engine = 'session.optimization = "basic"\nsession.config."session.load_model_format" = "%s"'
    assert run(project, engine=engine % "ONNX").code == 0
    assert run(project, engine=engine % "ORT").code == 3


@pytest.mark.parametrize(("optional", "status"), [("false", "error"), ("true", "skipped")])
def test_cuda_without_a_gpu_gives_no_number(project, model, optional, status):
    engine = f'provider = "CUDA"\noptional = {optional}\nenv.CUDA_VISIBLE_DEVICES = ""'
    outcome = run(project, engine=engine)
    assert (outcome.code, outcome.only["status"], outcome.only["metrics"]) == (3, status, {})
    assert "CUDAExecutionProvider" in outcome.only["reason"]


@pytest.mark.parametrize("command", ["run", "doctor"])
def test_a_silent_fall_back_to_the_cpu_gives_no_number(project, model, command):
    # onnxruntime-gpu lists CUDA whether or not it can start, and then runs on the CPU.
    project.write(
        "site/sitecustomize.py",
        """
        import onnxruntime as ort
        ort.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
        """,
    )
    engine = 'provider = "cuda"\nenv = { PYTHONPATH = "site", CUDA_VISIBLE_DEVICES = "" }'
    outcome = run(project, engine=engine, command=command)
    assert (outcome.code, outcome.only["metrics"]) == (3, {})
    assert "fell back to CPUExecutionProvider" in outcome.only["reason"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x08\x08:\xff\xff", "cannot load"),
        (b"", "cannot load"),
    ],
)
def test_a_bad_file_is_named_even_on_an_optional_engine(project, model, content, reason):
    model.write_bytes(content)
    case = run(project, engine="optional = true").only
    assert case["status"] == "error"
    assert reason in case["reason"]
    assert "net.onnx" in case["reason"]
