"""llama-server behind a fault: `faulty_server.py PORT shuffled|repeated MODEL`."""

import json
import random
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from perfsuite.sdk import ServerProcess

PORT, FAULT, MODEL = sys.argv[1:]
PROMPT_TOKENS, A_COMMA = 128, 28


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.relay(server.client.get(self.path))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if FAULT == "shuffled":
            prompt, begun = body["prompt"][:PROMPT_TOKENS], body["prompt"][PROMPT_TOKENS:]
            body["prompt"] = random.Random(0).sample(prompt, len(prompt)) + begun
        else:
            # Its log-probabilities stay sound, as where only the sampler is broken.
            body["logit_bias"] = [[A_COMMA, 100]]
        self.relay(server.client.post(self.path, json=body))

    def relay(self, reply) -> None:
        self.send_response(reply.status_code)
        self.end_headers()
        self.wfile.write(reply.content)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    command = ["llama-server", "--host", "127.0.0.1", "--port", "{port}", "-t", "{threads}"]
    server = ServerProcess([*command, "-m", MODEL], Path.cwd())
    server.await_ready(["/health"], 60)
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
