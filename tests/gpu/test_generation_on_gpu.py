"""Text generation with torch on a real GPU, against the CPU."""

import pytest
from support.language_models import save_llama
from support.project import QUICK
from support.real_servers import needs_transformers_serve

pytestmark = pytest.mark.gpu
ENGINES = {
    "eager": "",
    "bfloat16": 'dtype = "bf16"',
    "compiled": "compile = true",
    "graphs": 'compile = true\ncompile_mode = "reduce-overhead"',
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def chat(warm_project, llama):
    def on(engine):
        warm_project.matrix(
            f'[engines.cpu]\nkind = "torch"\n'
            f'[engines.gpu]\nkind = "torch"\ndevice = "cuda"\n{ENGINES[engine]}\n'
            f'[workloads.chat]\nkind = "generation"\nmodel = "{llama}"\n'
            "prompt_tokens = 24\nnew_tokens = 32\n"
            '[[matrix]]\nworkload = "chat"\nengine = "gpu"\nreference = "cpu"\nmin_time = "1s"\n'
            'threshold = "50%"',
            defaults=QUICK,
        )
        return warm_project

    return on


@pytest.mark.parametrize("engine", ENGINES)
def test_the_tokens_agree_with_the_cpu(chat, engine):
    outcome = chat(engine).perfsuite("check")
    assert outcome.code == 0, outcome.output


def test_the_first_token_and_the_rest_are_timed_apart_and_gated(chat):
    outcome = chat("eager").perfsuite("compare", ".")
    assert outcome.only["verdict"] == "unchanged", outcome.output
    times = {name: m["summary"]["median"] for name, m in outcome.only["head"]["metrics"].items()}
    assert times["time_to_first_token"] < times["latency"] / 2
    assert times["time_per_token"] * 31 > times["latency"] / 2
    assert times["gpu_memory"] > 2**20


@needs_transformers_serve
def test_a_server_on_the_gpu_needs_only_its_command_and_has_the_gpu_alone(warm_project, llama):
    warm_project.matrix(
        f'[engines.it]\nkind = "server"\n'
        f'command = "transformers serve {llama} --host 127.0.0.1 --port {{port}}"\n'
        f'[workloads.chat]\nkind = "generation"\nmodel = "{llama}"\nprompt_tokens = 24\n'
        '[[matrix]]\nworkload = "chat"\nengine = "it"\ngate = "gpu_memory"\n',
        defaults=QUICK,
    )
    case = warm_project.perfsuite("compare", ".").only
    assert case["metrics"]["gpu_memory"]["verdict"] == "unchanged", case["reason"]
    assert "launches alternated" in str(case["notes"])
