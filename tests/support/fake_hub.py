"""As much of the Hugging Face Hub as its client needs to list and download, on loopback."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(
    r"/(?:api/models/)?(?P<model>[^/]+/[^/]+)"
    r"(?:/(?P<action>revision|tree|resolve)/(?P<revision>[^/]+)/?(?P<file>.*))?"
)


class FakeHub:
    def __init__(self):
        self.downloads = []  # the names of the files
        self.requests = 0
        self.folders = {}  # by model and commit
        self.commits = {}  # by model and branch

    def publish(self, model, folder, branch="main"):
        commit = self.commits[model, branch] = hashlib.sha1(bytes(folder)).hexdigest()
        self.folders[model, commit] = folder

    def weights_downloaded(self):
        return sorted(name for name in self.downloads if not name.endswith((".json", ".txt")))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, route = self.server.hub, _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        hub.requests += 1
        model, revision = (route["model"], route["revision"] or "main") if route else ("", "")
        commit = hub.commits.get((model, revision), revision)
        if (folder := hub.folders.get((model, commit))) is None:
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        if route["action"] != "resolve":
            tree = [
                {"type": "file", "path": name, "size": path.stat().st_size, "oid": _tag(path)}
                for name, path in files.items()
            ]
            about = {"id": model, "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            answer = tree if route["action"] == "tree" else about
            return self._reply(200, json.dumps(answer).encode())
        headers = {"X-Repo-Commit": commit}
        if (path := files.get(route["file"])) is None:
            return self._reply(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            hub.downloads.append(route["file"])
        return self._reply(200, path.read_bytes(), headers | {"ETag": _tag(path)})

    do_HEAD = do_GET

    def _reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _tag(path):
    return hashlib.sha1(bytes(path)).hexdigest()


@contextlib.contextmanager
def serving(monkeypatch, cache):
    """This process's client talks to it, and keeps what it downloads in `cache`."""
    from huggingface_hub import constants, hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = FakeHub()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
