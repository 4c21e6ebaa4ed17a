"""The server engine: its faults on a scripted server, and the rest on the real llama-server."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support import jobs
from support.gguf_file import save_gguf
from support.language_models import LLAMA_SERVER, needs_llama, save_llama
from support.project import GATE, QUICK, is_running, wait_for

from perfsuite.errors import CaseError, MatrixError

pytestmark = pytest.mark.engines

SCRIPTED = Path(__file__).parents[1] / "support" / "scripted_server.py"
FAULTS = {
    "cannot_start": "exited with status 5 before it was ready",
    "never_ready": "was not ready",
    "hangs": "listens, but does not answer",
    "dies": "exited with status 7 during a request",
    "garbles": "stream is broken",
    "hangs_up": "ended before its answer did",
    "complains": "the slot is gone",
    "cut_off": "stopped after 4 tokens, not 6",
    "runs_on": "runs on, far past its 6 tokens",
    "truncates": "read 15 of the prompt's 16 tokens",
    "refuses": "takes none of our requests",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_llama(tmp_path_factory.mktemp("llama"))
    save_gguf(folder, folder / "f32.gguf")
    return folder


def scripted(behaviour, more=""):
    command = json.dumps([sys.executable, str(SCRIPTED), "{port}", behaviour])
    return f'kind = "server", command = {command}{more}'


def llama(model, more=""):
    return f'kind = "server", command = "{LLAMA_SERVER} {model}/f32.gguf {more}"'


def write_matrix(project, model, engines, defaults=QUICK):
    project.matrix(
        "[engines]\n"
        + "".join(f"{name} = {{ {table} }}\n" for name, table in engines.items())
        + f'[workloads.chat]\nkind = "generation"\nmodel = "{model}"\n'
        + "prompt_tokens = 16\nnew_tokens = 6\n"
        + f'[[matrix]]\nworkload = "chat"\nengine = {json.dumps(list(engines))}\n',
        defaults=defaults,
    )


def test_each_fault_is_an_error_with_the_servers_last_output(project, model):
    more = {"never_ready": ', startup = "1s"', "hangs": ', startup = "3s"'}
    write_matrix(project, model, {name: scripted(name, more.get(name, "")) for name in FAULTS})
    outcome = project.perfsuite("run")
    assert outcome.code == 3
    for name, words in FAULTS.items():
        reason = outcome.cases[f"chat-{name}"]["reason"]
        assert words in reason
        assert "the server's own words" in reason


def test_tokens_are_counted_by_usage_and_its_memory_is_the_cases(project, model):
    engines = {"heavy": scripted("heavy"), "strict": scripted("strict")}
    write_matrix(project, model, engines)
    outcome = project.perfsuite("run", env={"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": ""})
    assert outcome.code == 0, outcome.output
    heavy, light = (outcome.cases[f"chat-{name}"]["metrics"] for name in engines)
    whole, first, later = (
        heavy[name]["samples"][0][0]
        for name in ("latency", "time_to_first_token", "time_per_token")
    )
    assert first >= 0.03, "the empty chunk is no token"
    assert later == pytest.approx((whole - first) / 5)
    assert heavy["peak_rss"]["summary"]["max"] - light["peak_rss"]["summary"]["max"] > 150 * 2**20


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": "serve --port 80"}, "must pass on the port"),
        ({"command": "serve {port}", "request": {"max_tokens": 1}}, "the workload sets"),
        ({"command": "serve '{port}"}, "quotation"),
    ],
)
def test_bad_keys_are_refused(model, keys, words):
    with pytest.raises(MatrixError, match=words):
        jobs.spec_of({"kind": "generation", "model": str(model)}, {"kind": "server", **keys})


def test_a_command_from_a_web_page_is_split_at_its_no_break_spaces(model):
    engine = {"kind": "server", "command": "serve\xa0{port} 'a\xa0#b'"}
    spec = jobs.spec_of({"kind": "generation", "model": str(model)}, engine)
    assert spec["engine"]["options"]["command"] == ["serve", "{port}", "a\xa0#b"]


@needs_llama
@pytest.mark.parametrize("batch_size", [1, 2])
def test_llama_server_gives_torchs_tokens(model, batch_size):
    workload = {"kind": "generation", "model": str(model), "batch_size": batch_size}
    workload |= {"prompt_tokens": 24, "new_tokens": 12}
    served = jobs.load(workload, {"kind": "server", "command": f"{LLAMA_SERVER} {model}/f32.gguf"})
    try:
        text = served.outputs({})["text"]
        reference = jobs.load(workload, {"kind": "torch"})
        assert text["ids"] == reference.outputs({})["text"]["ids"]
        rows = served.follow(reference.text_to_follow(0), 0, as_control=False)
        assert [each["agrees"] for each in rows] == [[True] * 12] * batch_size
        assert max(max(each["divergences"]) for each in rows) < 1e-3
    finally:
        served.close()


@needs_llama
def test_a_prompt_past_the_servers_context_is_refused_as_it_loads(project, tmp_path, model):
    longer = save_llama(tmp_path / "longer")
    config = json.loads((longer / "config.json").read_text())
    (longer / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4096}))
    write_matrix(project, longer, {"llama": llama(model)})
    project.edit("perfsuite.toml", "prompt_tokens = 16", "prompt_tokens = 1000")
    assert "past the server's context of 256" in project.perfsuite("run").only["reason"]


@needs_llama
def test_the_idle_server_is_suspended_and_none_outlives_sigkill(project, model):
    write_matrix(project, model, {"llama": llama(model)}, GATE.replace('"10ms"', '"10min"'))
    project.edit("perfsuite.toml", "min_samples = 3", "min_samples = 100000")
    project.commit()
    process = project.start("perfsuite", "compare", "main")
    servers = []

    def take_turns():
        try:
            family = psutil.Process(process.pid).children(recursive=True)
            servers[:] = [each for each in family if each.name() == "llama-server"]
            stopped = [each.status() == psutil.STATUS_STOPPED for each in servers]
        except psutil.NoSuchProcess:
            return False
        return sorted(stopped) == [False, True]

    wait_for(take_turns)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not any(is_running(each.pid) for each in servers), timeout=20)


def test_a_program_that_is_missing_is_an_unavailable_engine(model):
    with pytest.raises(CaseError, match="cannot start no-such-server") as caught:
        jobs.load(
            {"kind": "generation", "model": str(model)},
            {"kind": "server", "command": "no-such-server {port}"},
        )
    assert caught.value.perfsuite_category == "unavailable"


@needs_llama
def test_llama_server_streams_under_load(project, model):
    write_matrix(project, model, {"llama": llama(model, "-np 2")})
    project.append("perfsuite.toml", "load = { concurrency = 2 }")
    outcome = project.perfsuite("run")
    assert outcome.code == 0, outcome.output
    first, whole = (
        outcome.only["metrics"][n]["samples"][0] for n in ("time_to_first_token", "latency")
    )
    assert len(first) == len(whole) >= 3 * 16
