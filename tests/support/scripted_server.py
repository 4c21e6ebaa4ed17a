"""A completions server that does what no real one does on request: `FILE PORT BEHAVIOUR`."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, BEHAVIOUR = int(sys.argv[1]), sys.argv[2]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503 if BEHAVIOUR == "never_ready" else 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if BEHAVIOUR == "refuses" or (BEHAVIOUR == "strict" and "ignore_eos" in body):
            return self.send_error(400, "unknown field ignore_eos")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        count = body["max_tokens"] - 2 * (BEHAVIOUR == "cut_off")
        self.chunk("")
        time.sleep(0.03)
        for _ in range(count // 2):  # two tokens in each chunk
            self.chunk(" la la")
            self.misbehave()
            time.sleep(0.02)
        if BEHAVIOUR != "hangs_up":
            self.chunk("", "length")
            read = len(body["prompt"]) - (BEHAVIOUR == "truncates")
            usage = {"prompt_tokens": read, "completion_tokens": count}
            self.event({"choices": [], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")
        return None

    def misbehave(self):
        time.sleep(60 * (BEHAVIOUR == "hangs"))
        if BEHAVIOUR == "dies":
            os._exit(7)
        while BEHAVIOUR == "runs_on":
            self.chunk(" la")
        if BEHAVIOUR == "garbles":
            self.wfile.write(b'data: {"choices": [\n\n')
        if BEHAVIOUR == "complains":
            self.event({"error": {"message": "the slot is gone"}})

    def chunk(self, text, reason=None):
        self.event({"choices": [{"index": 0, "text": text, "finish_reason": reason}]})

    def event(self, value):
        self.wfile.write(f"data: {json.dumps(value)}\n\n".encode())

    def log_message(self, *_):
        pass


print("the server's own words", flush=True)
if BEHAVIOUR == "cannot_start":
    sys.exit(5)
ballast = b"x" * (200 * 2**20 * (BEHAVIOUR == "heavy"))
ThreadingHTTPServer.handle_error = lambda *_: None  # A client may hang up.
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
