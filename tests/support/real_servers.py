"""Sets up Ollama and `transformers serve`, on loopback and with their own folders."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from unittest import mock

import pytest

from perfsuite.sdk import ServerProcess

OLLAMA = "env OLLAMA_HOST=127.0.0.1:{port} ollama serve"
needs_ollama = pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama")
needs_transformers_serve = pytest.mark.skipif(
    not all(map(find_spec, ("fastapi", "uvicorn", "openai"))), reason="needs transformers[serving]"
)


def create_ollama_model(modelfile, folder, name="tiny"):
    variables = {"OLLAMA_MODELS": str(folder), "OLLAMA_NO_CLOUD": "1", "HOME": str(folder.parent)}
    with mock.patch.dict(os.environ, variables):
        server = ServerProcess(OLLAMA.split(), modelfile.parent)
        try:
            server.await_ready(["/v1/models"], 60)
            env = os.environ | {"OLLAMA_HOST": server.client.base_url.netloc.decode()}
            command = ["ollama", "create", name, "-f", modelfile]
            subprocess.run(command, env=env, check=True, capture_output=True)
        finally:
            server.close()
