"""Text generation on SmolLM2-135M: engines, real regressions, planted ones, and our own error.

    generation.py engines|transformers|llama|planted|unchanged|overhead [--old-llama FOLDER]

llama-server and llama-quantize must be on PATH. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import commit_all, mean_and_margin, run_perfsuite

import perfsuite
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import Launch, load_together
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN, SingleCalls
from perfsuite.worker.messages import Turn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVER = "llama-server -m {} --host 127.0.0.1 --port {{port}} -t {{threads}} --log-file log.txt"
MATRIX = f"""
[defaults]
threads = 1
min_samples = 3
[engines]
torch.kind = "torch"
genai.kind = "onnxruntime-genai"
llama = {{ kind = "server", command = "{SERVER.format("f32.gguf")}" }}
[workloads]
chat = {{ kind = "generation", model = "{MODEL}" }}
short = {{ kind = "generation", model = "{MODEL}", prompt_tokens = 32, new_tokens = 8 }}
[[matrix]]
workload = ["chat", "short"]
engine = ["torch", "genai", "llama"]
"""
# After each forward pass of one phase, it spins for 5% of the CPU time that the pass took.
PLANT = """
import functools, os, sys, time
from importlib.machinery import PathFinder

def slowed(forward):
    @functools.wraps(forward)
    def slow(self, **inputs):
        start = time.thread_time()
        result = forward(self, **inputs)
        if os.environ["PLANT"] == ("decode" if inputs["input_ids"].shape[1] == 1 else "prefill"):
            end = start + 1.05 * (time.thread_time() - start)
            while time.thread_time() < end:
                pass
        return result
    return slow

class Finder:
    def find_spec(name, path, target=None):
        if name == "transformers.models.llama.modeling_llama":
            spec = PathFinder.find_spec(name, path)
            run = spec.loader.exec_module
            def run_and_plant(module):
                run(module)
                module.LlamaForCausalLM.forward = slowed(module.LlamaForCausalLM.forward)
            spec.loader.exec_module = run_and_plant
            return spec

sys.meta_path.insert(0, Finder)
"""
# What someone would write without perfsuite: a whole answer, less an answer of one token.
BARE_LOOP = f"""
import sys, time, torch, transformers
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()
model = transformers.AutoModelForCausalLM.from_pretrained("{MODEL}", dtype=torch.float32)
prompt = torch.randint(100, 40_000, (1, 32))

def seconds(count):
    start = time.thread_time()
    model.generate(prompt, attention_mask=prompt > 0, min_new_tokens=count, max_new_tokens=count)
    return time.thread_time() - start

for line in sys.stdin:
    print(seconds(int(line)), flush=True)
"""


def make_project(root: Path, *, with_gguf: bool) -> None:
    root.mkdir()
    (root / ".gitignore").write_text("*.gguf\nlog.txt\n")
    commit_all(root, MATRIX)
    if with_gguf:
        sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
        from huggingface_hub import snapshot_download
        from support.gguf_file import save_gguf

        folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        save_gguf(Path(folder), root / "f32.gguf")
        quantize = ["llama-quantize", "f32.gguf", "q8.gguf", "Q8_0"]
        subprocess.run(quantize, cwd=root, check=True, capture_output=True)


def engines(root: Path, _: argparse.Namespace) -> None:
    run_perfsuite(root, "check", "-k", "chat")
    run_perfsuite(root, "rank", "-k", "chat")


def transformers(root: Path, _: argparse.Namespace) -> None:
    sides = ["--base-with", "transformers==4.37.2", "--head-with", "transformers==4.38.2"]
    run_perfsuite(root, "compare", "HEAD", "-k", "short and torch", *sides, "--explain")


def llama(root: Path, arguments: argparse.Namespace) -> None:
    selection = ["compare", "HEAD", "-k", "short and llama"]
    if arguments.old_llama:
        path = f"PATH={arguments.old_llama}{os.pathsep}{os.environ['PATH']}"
        run_perfsuite(root, *selection, "--base-env", path)
    (root / "perfsuite.toml").write_text(MATRIX.replace("f32.gguf", "q8.gguf"))
    run_perfsuite(root, *selection)


def planted(root: Path, _: argparse.Namespace) -> None:
    (site := root.parent / "site").mkdir()
    (site / "sitecustomize.py").write_text(PLANT)
    os.environ |= {"PYTHONPATH": str(site), "PLANT": "nothing"}
    for phase in ("decode", "prefill"):
        more = ["--head-env", f"PLANT={phase}"]
        (case,) = run_perfsuite(root, "compare", "HEAD", "-k", "short and torch", *more)[1]["cases"]
        print(
            phase,
            {name: case["metrics"][name]["verdict"] for name in (FIRST_TOKEN.name, PER_TOKEN.name)},
        )


def unchanged(root: Path, _: argparse.Namespace) -> None:
    for _count in range(10):
        run_perfsuite(root, "compare", "HEAD", "-k", "short and torch")


def overhead(root: Path, _: argparse.Namespace) -> None:
    (case,) = run_perfsuite(root, "run", "-k", "chat and llama")[1]["cases"]
    ours = case["metrics"][PER_TOKEN.name]["samples"][-1]
    logged = re.findall(r"  eval time = +([\d.]+) ms", (root / "log.txt").read_text())
    # Its clock runs from the first token to the last of the 32, which is 31 steps.
    ratios = [a / (float(b) / 31e3) for a, b in zip(ours, logged[-len(ours) :], strict=True)]
    print(f"over llama-server's own time per token: {mean_and_margin(ratios)}")
    ratios = [against_bare_loop(root) for _count in range(5)]
    print(f"over a bare generate loop's: {mean_and_margin(ratios)}")


def against_bare_loop(root: Path) -> float:
    """Both run at once on one core, each timed by its own share, so both meet the same noise."""
    matrix = perfsuite.load_matrix(root / "perfsuite.toml")
    case = next(each for each in matrix.cases if each.id == "short-torch")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        contextlib.closing(Host()) as host,
        subprocess.Popen([sys.executable, "-c", BARE_LOOP], text=True, **pipes) as bare,
        Launch(Loader(Observations(CaseOnSide(case, SideSetup.of(matrix), host)))) as launch,
    ):
        load_together([launch])
        launch.first_calls()
        for pid in (bare.pid, launch.worker.process.pid):
            os.sched_setaffinity(pid, {0})

        def beside_ours(tokens: int) -> tuple[float, float]:
            """The short answer too, as a prefill that has the caches to itself is faster."""
            print(tokens, file=bare.stdin, flush=True)
            (turn,) = launch.start_turn(SingleCalls.take, Turn(1, shares_core=True))()
            return turn.parts[PER_TOKEN.name].wall, float(bare.stdout.readline())

        ratios = []
        for _ in range(10):
            (ours, whole), (_, first) = beside_ours(8), beside_ours(1)
            ratios.append(ours / ((whole - first) / 7))
    return statistics.median(ratios[2:])


def main() -> None:
    trials = {f.__name__: f for f in (engines, transformers, llama, planted, unchanged, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=trials)
    parser.add_argument("--old-llama", help="the folder of an earlier llama-server")
    arguments = parser.parse_args()
    for name in arguments.trials:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "project")
            make_project(root, with_gguf=name in ("engines", "llama", "overhead"))
            trials[name](root, arguments)


if __name__ == "__main__":
    main()
