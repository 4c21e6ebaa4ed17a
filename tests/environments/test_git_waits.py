"""git asks nothing, gives up after `timeout`, and ends with perfsuite."""

import http.server
import socket
import threading

import psutil
import pytest
from support.project import GATE, is_running, naps, wait_for


def requiring(project, port, timeout):
    naps(project, a="return int", defaults=f'{GATE}timeout = "{timeout}"\n')
    requires = f'requires = ["lib @ git+http://127.0.0.1:{port}/lib.git"]'
    project.edit("perfsuite.toml", "[engines.plain]", f"[engines.plain]\n{requires}")


@pytest.fixture
def silent_port(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as host:
        yield host.getsockname()[1]


def test_a_silent_host_times_out(project, silent_port):
    requiring(project, silent_port, "500ms")
    assert "timed out after no progress" in project.perfsuite("run").only["reason"]


def test_a_waiting_git_ends_when_perfsuite_is_killed(project, silent_port):
    requiring(project, silent_port, "10min")
    with project.start("perfsuite", "run") as run:

        def gits():
            children = psutil.Process(run.pid).children(recursive=True)
            return [each.pid for each in children if is_running(each.pid) and is_remote(each)]

        wait_for(gits)
        waiting = gits()
        run.kill()
    wait_for(lambda: not any(map(is_running, waiting)))


def is_remote(process):
    try:
        return process.name().startswith("git-remote")
    except psutil.Error:
        return False


@pytest.mark.slow
def test_a_host_that_wants_a_password_is_an_error_and_no_question(project, monkeypatch):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        requiring(project, host.server_port, "10min")
        reason = project.perfsuite("run").only["reason"]
        host.shutdown()
    assert "terminal prompts disabled" in reason
