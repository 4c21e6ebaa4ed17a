"""llama-server, Ollama and `transformers serve` on SmolLM2-135M, and the check of their text.

    real_servers.py [commands] [kills] [accuracy] [faults] [--guidellm PROGRAM] [-k SERVER]

llama-server, llama-quantize and ollama must be on PATH, and transformers needs its `serving` extra.
`accuracy` needs an otherwise idle machine. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from common import commit_all, run_perfsuite

import perfsuite
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import loaded
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN, SingleCalls
from perfsuite.worker.messages import Turn
from perfsuite.workloads.generation.prompts import own_passages

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA = "llama-server --host 127.0.0.1 --port {port} -t {threads} -m "
SERVERS = {
    "llama": LLAMA + "Q8_0.gguf",
    "ollama": "env OLLAMA_HOST=127.0.0.1:{port} ollama serve",
    "transformers": f"transformers serve {MODEL} --host 127.0.0.1 --port {{port}} --dtype float32",
}
MODELFILE = '''FROM ./Q8_0.gguf
PARAMETER num_thread 1
PARAMETER repeat_penalty 1
TEMPLATE """<|im_start|>system
You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>
<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
"""
'''
FAULTY = f"{sys.executable} {Path(__file__).with_name('faulty_server.py')} {{port}} "
SOUND = {"BF16": "BF16.gguf", "Q8_0": "Q8_0.gguf", "Q4_0": "Q4_0.gguf", "Q4_K_M": "Q4_K_M.gguf"}


def faults_of(build: str) -> dict[str, str]:
    return {
        f"{build}_shuffled": FAULTY + f"shuffled {build}.gguf",
        f"{build}_rope": LLAMA + f"{build}.gguf --rope-freq-base 10000",
        f"{build}_zeroed": LLAMA + f"zeroed-{build}.gguf",
        f"{build}_repeated": FAULTY + f"repeated {build}.gguf",
    }


def matrix(commands: dict[str, str], more: str = "", sizes: str = "") -> str:
    engines = (f'{name} = {{ kind = "server", command = "{c}" }}\n' for name, c in commands.items())
    return (
        f'[defaults]\nthreads = 1\nmin_samples = 3\n[engines]\ntorch.kind = "torch"\n'
        'bf16 = { kind = "torch", dtype = "bf16" }\n'
        'genai = { kind = "onnxruntime-genai", precision = "int4" }\n'
        f'{"".join(engines)}[workloads.chat]\nkind = "generation"\nmodel = "{MODEL}"\n{sizes}\n'
        f'[[matrix]]\nworkload = "chat"\n{more}\n'
    )


def make_project(root: Path) -> None:
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file, save_file
    from support.gguf_file import save_gguf

    root.mkdir()
    (root / ".gitignore").write_text("*.gguf\n")
    sound = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    zeroed = shutil.copytree(sound, root.parent / "zeroed")
    weights = load_file(sound / "model.safetensors")
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        weights[f"model.layers.15.{name}.weight"].zero_()
    save_file(weights, zeroed / "model.safetensors")
    for prefix, folder, builds in (("", sound, SOUND), ("zeroed-", zeroed, ("Q8_0", "Q4_0"))):
        save_gguf(folder, whole := root.parent / "f32.gguf")
        for build in builds:
            quantize = ["llama-quantize", whole, root / f"{prefix}{build}.gguf", build]
            subprocess.run(quantize, check=True, capture_output=True)
    (root / "Modelfile").write_text(MODELFILE)
    os.environ["OLLAMA_MODELS"] = str(root.parent / "ollama")
    from support.real_servers import create_ollama_model

    create_ollama_model(root / "Modelfile", root.parent / "ollama")


PAIRS = 25
GUIDELLMS_KEYS = {
    FIRST_TOKEN.name: "time_to_first_token_ms",
    PER_TOKEN.name: "inter_token_latency_ms",
}
SHORT = "prompt_tokens = 32\nnew_tokens = 8"


def commands(root: Path, servers: dict[str, str], _: argparse.Namespace) -> bool:
    block = f'engine = {json.dumps(list(servers))}\nreference = "torch"\nthreshold = "10%"'
    commit_all(root, matrix(servers, block, SHORT))
    codes = [run_perfsuite(root, *each)[0] for each in (["run"], ["check"], ["compare", "HEAD"])]
    commit_all(root, matrix(servers, block + "\nlaunches = 1\nload.concurrency = 2", SHORT))
    return not any([*codes, run_perfsuite(root, "run")[0]])


def kills(root: Path, servers: dict[str, str], _: argparse.Namespace) -> bool:
    left = 0
    for name in servers:
        commit_all(root, matrix(servers, f'engine = "{name}"\nmin_time = "10min"', SHORT))
        with subprocess.Popen(
            [sys.executable, "-m", "perfsuite", "compare", "HEAD"], cwd=root
        ) as run:
            parent = psutil.Process(run.pid)
            while len(listening_ports(parent)) < 2:
                time.sleep(0.5)
            time.sleep(15)  # so that both have their models
            family = parent.children(recursive=True)
            run.send_signal(signal.SIGKILL)
        _, alive = psutil.wait_procs(family, timeout=5)
        alive = [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
        print(f"{name}: {len(alive)} of {len(family)} processes are left after SIGKILL")
        left += len(alive)
    return not left


def listening_ports(parent: psutil.Process) -> list[int]:
    """The oldest process comes first. Ollama's own runner listens too."""
    ports = []
    for each in sorted(parent.children(recursive=True), key=lambda process: process.pid):
        with contextlib.suppress(psutil.Error):
            if "runner" not in each.cmdline():
                ports += [c.laddr.port for c in each.net_connections() if c.status == "LISTEN"]
    return ports


def accuracy(root: Path, servers: dict[str, str], arguments: argparse.Namespace) -> bool:
    """One server process answers both tools in turns, request by request, as its speed drifts."""
    is_met, texts, sizes = True, prompts_of(64), "prompt_tokens = 64\nnew_tokens = 8"
    for name in servers:
        commit_all(root, matrix(servers, f'engine = "{name}"', sizes))
        found = perfsuite.load_matrix(root / "perfsuite.toml")
        with contextlib.closing(Host()) as host:
            side = Observations(CaseOnSide(found.cases[0], SideSetup.of(found), host))
            with loaded(Loader(side)) as launch:
                launch.first_calls()
                worker = psutil.Process(launch.worker.process.pid)
                (port,) = listening_ports(worker)
                interval = 2.5 * launch.take(SingleCalls.take, Turn(1))[0].wall + 0.5
                is_chat = "completions" in side.refused
                command = guidellm(arguments.guidellm, root, port, texts, interval, is_chat)
                offline, ours = os.environ | {"HF_HUB_OFFLINE": "1"}, []
                with subprocess.Popen(command, cwd=root.parent, env=offline) as other:
                    while len(ours) < PAIRS and await_an_answer(worker, other):
                        start = time.time()
                        parts = launch.take(SingleCalls.take, Turn(1))[0].parts
                        ours.append((start, time.time(), parts))
        report = json.loads((root.parent / "guidellm.json").read_text())
        theirs = report["benchmarks"][0]["requests"]["successful"]
        in_turns = list(taking_turns(ours, theirs))
        for metric, key in GUIDELLMS_KEYS.items():
            pairs = [(o, t) for o, t in in_turns if metric in o and t[key]]
            low, ratio, high = statistics.quantiles(
                1000 * o[metric].wall / t[key] for o, t in pairs
            )
            quartiles = f"quartiles {low:.3f} and {high:.3f} of {len(pairs)} pairs"
            print(f"{name}: {metric} is {ratio:.3f}x GuideLLM's ({quartiles})")
            is_met &= abs(ratio - 1) <= 0.05
    return is_met


def prompts_of(length: int) -> list[str]:
    """Each starts with a word of its own, so that no server has any of it in its cache."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MODEL)
    words = [each for each in sorted(tokenizer.get_vocab()) if re.fullmatch("[A-Z][a-z]{7}", each)]
    rows = (tokenizer.encode(" ".join([each, *own_passages()])).ids for each in words[:PAIRS])
    return [tokenizer.decode(each[:length]) for each in rows]


def taking_turns(ours: list[tuple], theirs: list[dict]) -> Iterator[tuple[dict, dict]]:
    """Pair each of our requests with GuideLLM's before it, unless it overlapped one."""
    theirs = sorted(theirs, key=lambda each: each["request_start_time"])
    for start, end, parts in ours:
        begun = [each for each in theirs if each["request_start_time"] < end]
        if begun and begun[-1]["request_end_time"] < start:
            yield parts, begun[-1]


def await_an_answer(worker: psutil.Process, client: subprocess.Popen) -> bool:
    """Wait until the server has been busy, and is idle again. Give False if the client ends."""
    family, used = worker.children(recursive=True), []
    was_busy = False
    while client.poll() is None:
        used.append(sum(sum(each.cpu_times()[:2]) for each in family))
        time.sleep(0.04)
        is_busy = len(used) > 3 and used[-1] - used[-4] > 0.05
        if was_busy and used[-1] - used[-3] < 0.015:
            return True
        was_busy |= is_busy
    return False


def guidellm(
    program: str, root: Path, port: int, texts: list[str], interval: float, is_chat: bool
) -> list[str]:
    data, out = root.parent / "guidellm.jsonl", root.parent / "guidellm.json"
    data.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    backend = {
        "kind": "openai_http",
        "target": f"http://127.0.0.1:{port}",
        "request_format": "/v1/chat/completions" if is_chat else "/v1/completions",
        "validate_backend": False,
        # With its own key for a length, it sends fields that `transformers serve` refuses.
        "extras": {"body": {"max_tokens": 8, "temperature": 0}},
    }
    return [
        *(program, "run", "--backend", json.dumps(backend)),
        *("--profile", f"kind=constant,rate={1 / interval}"),
        *("--data", f"kind=json_file,path={data}", "--output", f"kind=json,path={out}"),
        *("--tokenizer", f"kind=huggingface_auto,model={MODEL}", "--disable-console"),
        *("--constraint", f"kind=max_requests,count={len(texts)}"),
    ]


def faults(root: Path, _: dict[str, str], __: argparse.Namespace) -> bool:
    """A fault in an int4 build is held against a sound one, as a comparison of commits does."""
    sound = {name: LLAMA + file for name, file in SOUND.items()}
    engines = sound | faults_of("Q8_0") | faults_of("Q4_0")
    against_torch = json.dumps(["bf16", "genai", *sound, *faults_of("Q8_0")])
    blocks = (
        f'engine = {against_torch}\nreference = "torch"\n[[matrix]]\nworkload = "chat"\n'
        f'engine = {json.dumps(list(faults_of("Q4_0")))}\nreference = "Q4_0"'
    )
    commit_all(root, matrix(engines, blocks))
    cases = run_perfsuite(root, "check")[1]["cases"]
    expected = dict.fromkeys(["bf16", "genai", *sound], "ok")
    return all(case["status"] == expected.get(case["engine"], "failed") for case in cases)


def main() -> int:
    trials = {each.__name__: each for each in (commands, kills, accuracy, faults)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=trials)
    parser.add_argument("--guidellm", default="guidellm")
    parser.add_argument("-k", action="append", choices=SERVERS)
    arguments = parser.parse_args()
    servers = {name: SERVERS[name] for name in arguments.k or SERVERS}
    with tempfile.TemporaryDirectory() as folder:
        make_project(root := Path(folder, "project"))
        met = {name: trials[name](root, servers, arguments) for name in arguments.trials}
    print(met)
    return int(not all(met.values()))


if __name__ == "__main__":
    raise SystemExit(main())
