"""The server engine on stand-ins for the vendors' servers, and on Ollama and transformers' own."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support import jobs
from support.gguf_file import save_gguf
from support.language_models import save_llama
from support.project import GATE, QUICK
from support.real_servers import OLLAMA, create_ollama_model, needs_ollama, needs_transformers_serve
from support.toy_model import SERVER, save_toy, serving, toy_matrix

from perfsuite.base.streaming import LISTENER
from perfsuite.errors import CaseError
from perfsuite.sdk import ServerProcess

pytestmark = pytest.mark.engines


@pytest.fixture
def served(tmp_path):
    """It loads a job on a stand-in, whose `requests` are those that got an answer."""
    before, loaded, log = dict(os.environ), [], tmp_path / "log"

    def load(words, workload=None, **engine):
        sizes = {"prompt_tokens": 16, "new_tokens": 6, **(workload or {})}
        job = jobs.load(
            {"kind": "generation", "model": str(save_toy(tmp_path / "toy")), **sizes},
            {"kind": "server", "command": serving(f"{words} --log {log}"), **engine},
        )
        job.requests = lambda: list(map(json.loads, log.read_text().splitlines()))
        loaded.append(job)
        return job

    yield load
    for job in loaded:
        job.close()
    for name in os.environ.keys() - before.keys() - {"PYTEST_CURRENT_TEST"}:
        del os.environ[name]


def arrivals(job):
    """Give the seconds after which a call tells of tokens, with their number."""
    call, told, start = job.next_call(), [], time.perf_counter()
    before = LISTENER.set(lambda count: told.append((time.perf_counter() - start, count)))
    call()
    LISTENER.reset(before)
    return told


@pytest.mark.parametrize(
    ("vendor", "requests"),
    [
        ("vllm", "token ids to /v1/completions"),
        ("sglang", "token ids to /v1/completions"),
        ("tgi", "text to /v1/completions"),
        ("chat", "messages to /v1/chat/completions"),
    ],
)
def test_a_command_is_enough_and_every_dialect_gives_the_same_text(served, vendor, requests):
    job = served(vendor)
    assert [count for _, count in arrivals(job)] == [1, 5]
    assert job.details()["requests"] == f"{requests}, with answers of a fixed length"
    assert job.outputs({})["text"]["value"] == served("trtllm").outputs({})["text"]["value"]


def test_vllm_is_asked_for_ids_and_likeliest_tokens_but_not_while_it_is_timed(served):
    job = served("vllm")
    job.next_call()()
    (answer,) = job.text_to_follow(0)["answers"]
    assert [len(step) for step in answer["likeliest"]] == [20] * 6
    assert f"token_id:{answer['ids'][0]}" in answer["likeliest"][0]
    assert ["logprobs" in each for each in job.requests()] == [False, False, True]


def test_only_the_field_that_is_refused_is_left_out(served):
    (request,) = served("vllm --speculative").requests()
    assert ("min_tokens" in request, request["ignore_eos"]) == (False, True)


def test_a_first_token_without_text_counts_and_an_opening_chunk_does_not(served):
    for words in ("vllm --skip-tokenizer-init", "chat"):
        (first, _), (last, _) = arrivals(served(f"{words} --token-seconds 0.05"))
        assert 0.05 <= first < last - 0.1


def test_a_batchs_usage_may_come_for_each_prompt(served):
    assert [count for _, count in arrivals(served("trtllm", {"batch_size": 2}))] == [1, 5]
    with pytest.raises(CaseError, match="In place of `batch_size`"):
        served("chat", {"batch_size": 2})


def test_an_answer_that_ends_early_is_timed_by_what_it_has(served):
    job = served("tgi --ends-at 3")
    assert [count for _, count in arrivals(job)] == [1, 2]
    assert job.details()["requests"].endswith("answers that end early")
    assert job.figures()["answer_share"] == [0.5]


def test_the_key_comes_from_a_variable_the_command_or_headers(served, monkeypatch):
    served("sglang --api-key made-up")
    with pytest.raises(CaseError, match=r"answered 401[\s\S]*OPENAI_API_KEY"):
        served("vllm --api=made-up")
    served("vllm --api=made-up", headers={"Authorization": "Bearer made-up"})
    monkeypatch.setenv("VLLM_API_KEY", "made-up")
    assert served("vllm").requests()


@pytest.mark.parametrize("vendor", ["vllm", "sglang"])
def test_what_is_refused_while_it_loads_is_not_held_against_it(served, vendor):
    job = served(f"{vendor} --loads-for 0.7")
    assert job.facts()["refused"] == []


def test_of_several_models_one_must_be_named(served):
    with pytest.raises(CaseError, match=r"has 2 models: a, b\. Name one"):
        served("vllm --models a b")
    assert served("vllm --models a b", request={"model": "b"}).requests()[-1]["model"] == "b"


def test_it_gets_no_growing_cache_and_no_more_threads_than_there_are(served, monkeypatch):
    monkeypatch.setenv("PERFSUITE_THREADS", "77")
    request = served("vllm --models m{threads}").requests()[0]
    assert (request["model"], request["environment"]["LLAMA_ARG_CACHE_RAM"]) == ("m77", "0")


@pytest.mark.parametrize("shell", ["", "sh -c"])
def test_it_gets_time_to_shut_down(tmp_path, shell):
    command = serving(f"vllm --slow-to-end --log {tmp_path / 'log'}")
    words = [*shell.split(), f"{command}; true"] if shell else command.split()
    with closing(ServerProcess(words, tmp_path)) as server:
        server.await_ready(["/health"], 30)
    assert (tmp_path / "freed").exists()


def test_a_server_that_the_command_did_not_start_is_refused(tmp_path):
    """As with docker, the command only asks another process for it."""
    client = f"import sys, time; open('{tmp_path}/port', 'w').write(sys.argv[1]); time.sleep(60)"
    server = ServerProcess([sys.executable, "-c", client, "{port}"], tmp_path)
    port = str(server.client.base_url.port)
    with subprocess.Popen([sys.executable, SERVER, "vllm", "--port", port]) as daemon:
        try:
            with pytest.raises(CaseError, match="as under `docker run`"):
                server.await_ready(["/health"], 30)
        finally:
            daemon.kill()


def test_more_callers_than_the_soft_limit_of_open_files(project):
    save_toy(project.root / "toy")
    block = "load.concurrency = 60\nmin_samples = 1"
    engines, sizes = {"it": "trtllm --token-seconds 0.1"}, "prompt_tokens = 16\nnew_tokens = 2"
    project.matrix(toy_matrix(engines, sizes, block), defaults=QUICK)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    project.edit("perfsuite.toml", 'command = "', 'command = "prlimit --nofile=1024: ')
    resource.setrlimit(resource.RLIMIT_NOFILE, (50, limits[1]))
    try:
        outcome = project.perfsuite("run")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert outcome.code == 0, outcome.output


def test_both_sides_get_the_requests_that_both_take(project, tmp_path):
    save_toy(project.root / "toy")
    log = tmp_path / "log"
    project.matrix(toy_matrix({"it": f"vllm --log {log}"}), defaults=GATE)
    project.commit()
    project.edit("perfsuite.toml", f"vllm --log {log}", "tgi")
    case = project.perfsuite("compare", "main").only
    assert case["verdict"] not in ("error", "wrong"), case["reason"]
    assert "its requests were text to /v1/completions" in str(case["notes"])
    assert isinstance(json.loads(log.read_text().splitlines()[-1])["prompt"], str)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = save_llama(tmp_path_factory.mktemp("llama"))
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}the fox {{ m.content }} and the sea{% endfor %}"
    )
    return folder


def checked_against_torch(project, llama, command, more=""):
    project.matrix(
        f'[engines.torch]\nkind = "torch"\n[engines.it]\nkind = "server"\ncommand = "{command}"\n'
        f'{more}\n[workloads.chat]\nkind = "generation"\nmodel = "{llama}"\nprompt_tokens = 24\n'
        'new_tokens = 8\n[[matrix]]\nworkload = "chat"\nengine = "it"\nreference = "torch"\n'
    )
    outcome = project.perfsuite("check")
    assert outcome.code == 0, outcome.output
    return outcome.only["details"]["requests"]


@pytest.mark.slow
@needs_ollama
def test_ollama_puts_prompts_into_its_template_and_so_does_the_reference(project, llama, tmp_path):
    save_gguf(llama, tmp_path / "f32.gguf")
    (tmp_path / "Modelfile").write_text(
        'FROM ./f32.gguf\nPARAMETER repeat_penalty 1\nTEMPLATE "the fox {{ .Prompt }} and the sea"'
    )
    create_ollama_model(tmp_path / "Modelfile", tmp_path / "models")
    env = f'env = {{ OLLAMA_MODELS = "{tmp_path / "models"}", HOME = "{tmp_path}" }}'
    assert checked_against_torch(project, llama, OLLAMA, env).startswith("messages")


@pytest.mark.slow
@needs_transformers_serve
def test_transformers_serve_gives_torchs_text(project, llama):
    command = f"transformers serve {llama} --host 127.0.0.1 --port {{port}}"
    assert checked_against_torch(project, llama, command).startswith("text")
