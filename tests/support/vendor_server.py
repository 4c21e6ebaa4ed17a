"""Stands in for servers that need a GPU: `FILE VENDOR --port PORT`, with their refusals.

vLLM's come from its sampling_params.py, entrypoints/openai/completion and platforms/interface.py,
SGLang's from serving_completions.py and sampling_params.py, and TGI's from router/src/lib.rs.
The model is a toy of one token a character, whose choices depend on the prompt and the last token.
"""

import argparse
import json
import math
import os
import random
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

END, LETTERS, CONTEXT, PROMPT = 0, range(97, 123), 256, 16
parser = argparse.ArgumentParser()
parser.add_argument("vendor", choices=["vllm", "sglang", "trtllm", "tgi", "chat"])
parser.add_argument("--port", type=int)
parser.add_argument("--api-key", default=os.environ.get("VLLM_API_KEY"))
parser.add_argument("--models", nargs="+", default=["toy"])
parser.add_argument("--noise", type=float, default=0, help="in each logit, as rounding adds")
parser.add_argument("--ends-at", type=int, help="the step at which the model chooses to end")
parser.add_argument("--loads-for", type=float, default=0)
parser.add_argument("--token-seconds", type=float, default=0)
parser.add_argument("--log", type=Path)
for flag in ("speculative", "skip-tokenizer-init", "ignores-prompt", "samples", "slow-to-end"):
    parser.add_argument(f"--{flag}", action="store_true")
OPTIONS = parser.parse_args()
VENDOR, READY = OPTIONS.vendor, time.monotonic() + OPTIONS.loads_for


def logprobs(context):
    start = 0 if OPTIONS.ignores_prompt else hash(tuple(context[:PROMPT]))
    chance, rounding = random.Random(hash((start, context[-1], len(context)))), random.Random(0)
    logits = {each: chance.gauss(0, 2) + rounding.gauss(0, OPTIONS.noise) for each in LETTERS}
    logits[END] = 20 if len(context) - PROMPT == OPTIONS.ends_at else -20
    total = math.log(sum(map(math.exp, logits.values())))
    return dict(sorted(((k, v - total) for k, v in logits.items()), key=lambda each: -each[1]))


def refusal(path, body, prompts):
    count, fewest = body["max_tokens"], body.get("min_tokens", 0)
    if path != ("/v1/chat/completions" if VENDOR == "chat" else "/v1/completions"):
        return 404, "Not Found"
    if VENDOR == "tgi" and not isinstance(body["prompt"], str):
        return 422, "Failed to deserialize the JSON body into the target type"
    if VENDOR == "vllm" and body["model"] not in OPTIONS.models:
        return 404, "The model does not exist."
    checks = {
        "the prompt is empty": not all(prompts),
        "min_tokens is over max_tokens": fewest > count,
        "the context is too short": max(map(len, prompts)) + count > CONTEXT,
    }
    if VENDOR == "vllm":
        checks |= {
            "too many logprobs": body.get("logprobs", 0) > 20,
            "stream_options needs a stream": "stream_options" in body and not body.get("stream"),
            "a token is out of the vocabulary": max(max(each, default=0) for each in prompts) > 127,
            "min_tokens does not go with speculative decoding": OPTIONS.speculative and fewest > 1,
        }
    return next(((400, why) for why, fails in checks.items() if fails), None)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.is_let_in():
            listed = [{"id": name, "max_model_len": CONTEXT} for name in OPTIONS.models]
            self.answer(200, {"data": listed} if self.path == "/v1/models" else {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = body.get("prompt") or "".join(each["content"] for each in body["messages"])
        prompts = [list(given.encode())] if isinstance(given, str) else given
        prompts = [prompts] if isinstance(prompts[0], int) else prompts
        if not self.is_let_in():
            return
        if refused := refusal(self.path, body, prompts):
            self.answer(refused[0], {"error": {"message": refused[1]}})
            return
        if OPTIONS.log:
            with OPTIONS.log.open("a") as log:
                print(json.dumps(body | {"environment": dict(os.environ)}), file=log)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        counts = [(len(p), self.generate(n, list(p), body)) for n, p in enumerate(prompts)]
        totals = counts if VENDOR == "trtllm" else [tuple(map(sum, zip(*counts, strict=True)))]
        for read, written in totals if "stream_options" in body and VENDOR != "tgi" else ():
            self.event(
                {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}}
            )
        self.wfile.write(b"data: [DONE]\n\n")

    def generate(self, index, context, body):
        is_fixed = VENDOR not in ("tgi", "chat") and body.get("ignore_eos")
        if VENDOR == "chat":
            self.event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]})
        for step in range(body["max_tokens"]):
            time.sleep(OPTIONS.token_seconds)
            told = logprobs(context)
            ranked = [each for each in told if each != END or not is_fixed]
            if (token := ranked[OPTIONS.samples and len(context) % 2]) == END:
                self.event({"choices": [{"index": index, "text": "", "finish_reason": "stop"}]})
                return step + 1
            context.append(token)
            reason = "length" if step + 1 == body["max_tokens"] else None
            choice = {"index": index, "finish_reason": reason, **self.told(token, told, body)}
            self.event({"choices": [choice]})
        return body["max_tokens"]

    def told(self, token, told, body):
        if VENDOR == "chat":
            return {"delta": {"reasoning_content": chr(token)}}
        choice = {"text": "" if OPTIONS.skip_tokenizer_init else chr(token)}
        if VENDOR in ("vllm", "sglang") and body.get("return_token_ids"):
            choice["token_ids"] = [token]
        if VENDOR in ("vllm", "sglang") and body.get("logprobs"):
            as_ids = VENDOR == "vllm" and body.get("return_tokens_as_token_ids")
            names = {each: f"token_id:{each}" if as_ids else chr(each) for each in told}
            best = {names[each]: told[each] for each in list(told)[: body["logprobs"]]}
            choice["logprobs"] = {"tokens": [names[token]], "top_logprobs": [best]}
        return choice

    def is_let_in(self):
        has_key = self.headers["Authorization"] == f"Bearer {OPTIONS.api_key}"
        if OPTIONS.api_key and self.path != "/health" and not has_key:
            return self.answer(401, {"error": "Unauthorized"})
        if time.monotonic() < READY and self.path != "/v1/models":
            return self.answer(503 if VENDOR == "sglang" else 500, {})
        return True

    def answer(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def event(self, value):
        self.wfile.write(f"data: {json.dumps(value)}\n\n".encode())

    def log_message(self, *_):
        pass


def end_slowly(*_):
    time.sleep(1.5)
    OPTIONS.log.with_name("freed").touch()
    sys.exit()


if VENDOR == "vllm" and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
    int(visible.split(",")[0])
if OPTIONS.slow_to_end:
    signal.signal(signal.SIGTERM, end_slowly)
ThreadingHTTPServer.request_queue_size = 512
ThreadingHTTPServer(("127.0.0.1", OPTIONS.port), Handler).serve_forever()
