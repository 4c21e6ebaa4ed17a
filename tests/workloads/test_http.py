"""A project's own service, on loopback."""

import json

import pytest
from support.project import GATE

from perfsuite.errors import MatrixError
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.sides import differences

starts_servers = pytest.mark.engines
SERVICE = """
import json, sys, time, uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECONDS, STATUS, FACTOR, READY_AT = 0.01, 200, 1.0, time.time() + 0.3

class Handler(BaseHTTPRequestHandler):
    def start(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self):
        self.start(404 if self.path != "/up" else 200 if time.time() > READY_AT else 500)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open("requests.log", "a") as log:
            seen = [self.headers["Content-Type"], self.headers["X-Team"], body.decode()]
            print(json.dumps([*seen, time.time() > READY_AT]), file=log)
        if self.path == "/stream":
            self.start(200, "text/event-stream")
            for word in "abcd":
                time.sleep(SECONDS)
                self.wfile.write(f"data: {json.dumps({'word': word})}\\n\\n".encode())
            return
        time.sleep(SECONDS)
        self.start(STATUS if b"bb" in body else 200)
        self.wfile.write(json.dumps({"id": uuid.uuid4().hex, "score": FACTOR * len(body)}).encode())

    def log_message(self, *_): pass

ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
USUAL = 'path = "/predict"\ndataset = "d.jsonl"'


def service(project, keys=USUAL, block="", defaults=GATE):
    project.write("serve.py", SERVICE)
    project.write("d.jsonl", '{"text": "a"}\n{"text": "bb"}\n')
    return project.matrix(
        '[engines.it]\nkind = "server"\ncommand = "python serve.py {port}"\n'
        f'[workloads.api]\nkind = "http"\n{keys}\n'
        f'[[matrix]]\nworkload = "api"\nengine = "it"\n{block}\n',
        defaults=defaults,
    )


def requests(project):
    lines = (project.root / "requests.log").read_text().splitlines()
    return {tuple(json.loads(line)) for line in lines}


def changed(project, old, new):
    project.commit()
    project.edit("serve.py", old, new)
    return project.perfsuite("compare", "main")


@starts_servers
def test_samples_go_in_over_the_body_with_the_headers_once_it_is_ready(project):
    service(project, f'{USUAL}\nbody.model = "m"\nheaders.X-Team = "x"\nready = "up"')
    assert project.perfsuite("run").code == 0
    bodies = [json.dumps({"model": "m", "text": text}) for text in ("a", "bb")]
    assert requests(project) == {("application/json", "x", body, True) for body in bodies}


@starts_servers
def test_a_file_goes_in_as_its_bytes(project):
    service(project, 'path = "/predict"\ndataset = "photos"')
    project.write("photos/cats/1.png", "pixels")
    assert project.perfsuite("run").code == 0
    assert {each[:3] for each in requests(project)} == {("image/png", None, "pixels")}


@starts_servers
@pytest.mark.parametrize("status", [307, 422, 500])
def test_an_error_status_is_never_a_quick_success(project, status):
    service(project)
    project.edit("serve.py", "0.01, 200", f"0.01, {status}")
    case = project.perfsuite("run").only
    assert (case["status"], case["metrics"]) == ("error", {})
    assert f"the server answered {status}" in case["reason"]


@starts_servers
def test_a_readiness_path_that_is_not_there_fails_at_once(project):
    service(project, f'{USUAL}\nready = "/absent"')
    assert "answered 404 at /absent" in project.perfsuite("run").only["reason"]


@starts_servers
def test_an_id_is_left_out_and_named_and_the_rest_of_a_reply_is_compared(project):
    service(project)
    same = changed(project, "200, 1.0,", "200, 1.000001,")
    assert same.only["verdict"] == "unchanged", same.output
    assert "were not compared: reply.id" in same.output
    assert same.document["reach"] == {"ran": {"serve.py": [5]}, "missed": {}}
    assert "'reply.score' is out of tolerance" in changed(project, "1.000001", "2.0").only["reason"]
    assert project.perfsuite("check").code == 0


@starts_servers
def test_a_stream_is_timed_as_one(project):
    service(project, 'path = "/stream"\nbody = "hello"')
    project.edit("serve.py", "= 0.01,", "= 0.03,")
    times = {k: v["summary"]["median"] for k, v in project.perfsuite("run").only["metrics"].items()}
    assert 0.03 < times["time_to_first_token"] < times["latency"] / 2
    assert times["time_per_token"] > 0.015


@starts_servers
def test_load_applies_and_an_id_is_no_race(project):
    service(project, block="load.concurrency = 4")
    project.edit("serve.py", "= 0.01,", "= 0.05,")
    case = project.perfsuite("run").only
    assert case["metrics"]["throughput"]["summary"]["median"] > 2 / 0.05
    assert "overlap" not in str(case["notes"])


@pytest.mark.parametrize("path", ["http://example.invalid/a", "//example.invalid/a"])
def test_a_path_cannot_name_another_host(project, path):
    with pytest.raises(MatrixError, match="needs only a path"):
        load_matrix(service(project, f'path = "{path}"'))


def test_a_header_that_differs_between_the_sides_is_not_shown(project):
    old, new = (load_matrix(service(project, f'{USUAL}\nheaders.Cookie = "{v}"')) for v in "ab")
    (found,) = differences(*old.cases, *new.cases, (old.defaults, new.defaults))
    assert (found.key, found.base, found.head) == ("workload.headers.Cookie", "****", "****")
