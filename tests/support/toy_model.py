"""The folder and the command for the toy model of vendor_server.py."""

import json
import shlex
import sys
from pathlib import Path

SERVER = Path(__file__).with_name("vendor_server.py")


def save_toy(folder, template=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    model = {"type": "BPE", "vocab": {chr(n): n for n in range(128)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps({"eos_token_id": 0, **config}))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def serving(words):
    return f"{shlex.join([sys.executable, str(SERVER)])} {words} --port {{port}}"


def toy_matrix(engines, workload="prompt_tokens = 16\nnew_tokens = 16", block=""):
    """`engines` gives the words for each server, and perhaps more keys after a semicolon."""
    tables = []
    for name, written in engines.items():
        words, _, keys = written.partition(";")
        tables.append(f'[engines.{name}]\nkind = "server"\ncommand = "{serving(words)}"\n{keys}\n')
    return (
        f'{"".join(tables)}[workloads.chat]\nkind = "generation"\nmodel = "toy"\n{workload}\n'
        f'[[matrix]]\nworkload = "chat"\nengine = {json.dumps(list(engines))}\n{block}\n'
    )
