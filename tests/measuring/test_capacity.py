"""Capacity with real workers. The calls sleep, and the limits are loose, so a busy machine does."""

import pytest
from support.project import QUICK, naps

from perfsuite.errors import MatrixError
from perfsuite.matrix.load import load_matrix

SETTINGS = QUICK + 'threshold = "50%"\n'
SERVICE = """
import http.server, sys, threading, time
room, busy = threading.Semaphore(ROOM), threading.Lock()

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if has_room := room.acquire(blocking=False):
            with busy:
                SECONDS and time.sleep(SECONDS)
            room.release()
        status = 200 if has_room else 503
        self.wfile.write(b"HTTP/1.1 %d -\\r\\nContent-Length: 1\\r\\n\\r\\n1" % status)

    def log_message(self, *_): pass

http.server.ThreadingHTTPServer.request_queue_size = 1024
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def capacity(outcome):
    assert outcome.code == 0, outcome.output
    return outcome.only["metrics"]["capacity"]["summary"]["median"]


@pytest.mark.parametrize(
    ("load", "words"),
    [
        ('within.peak_rss = "1GiB"', "not a time of each call"),
        ('within.latency_p9 = "1s"', "not a known figure"),
        ("within.latency = 3", "latency"),
        ('within.latency = "1s", rate = "5/s"', "leave out `rate`"),
        ("within = {}", "needs concurrency"),
        ('within = "1s"', "needs a table"),
    ],
)
def test_limits_that_make_no_sense_are_refused(project, load, words):
    naps(project, block=f"load = {{ {load} }}", a="return nap(0.01)")
    with pytest.raises(MatrixError, match=words):
        load_matrix(project.root / "perfsuite.toml")


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ('latency_p99 = "2ms"', "no rate meets latency_p99 = 2.00 ms: with one call at a time"),
        ('time_to_first_token = "1s"', "its calls give no tokens"),
    ],
)
def test_limits_that_one_call_misses_are_an_error_at_once(project, limit, words):
    naps(project, block=f"load.within.{limit}", defaults=SETTINGS, a="return nap(0.01)")
    outcome = project.perfsuite("run")
    assert (outcome.code, words in outcome.output) == (3, True), outcome.output


@pytest.mark.engines
def test_a_tail_that_no_rate_brings_down_is_an_error(project):
    body = "n = iter(range(10**9)); return lambda: time.sleep(0.1 * (next(n) % 5 == 4))"
    block = 'load.within.latency_p90 = "40ms"\ncompare_time = "10s"'
    naps(project, block=block, defaults=SETTINGS, a=body)
    outcome = project.perfsuite("run")
    assert outcome.code == 3
    assert "no rate meets the limits, down to 25.6/s, where latency_p90 is 1" in outcome.output
    assert "Raise `compare_time`" in outcome.output


@pytest.mark.engines
def test_calls_that_never_queue_make_the_driver_the_limit(project):
    block = 'load.within.latency = "10s"'
    naps(project, block=block, defaults=SETTINGS, a="return int")
    outcome = project.perfsuite("run")
    assert (outcome.code, "own driver is the limit" in outcome.output) == (3, True), outcome.output


@pytest.mark.slow
def test_a_new_lock_costs_capacity_and_no_latency(project):
    code = (
        "import contextlib, threading, time\nlock = threading.Semaphore(5)\n"
        "def call():\n    with lock:\n        time.sleep(0.01)\n    return 1\n"
        "def a(): return call\n"
    )
    block = 'load.within.latency_p90 = "200ms"\ngate = ["latency", "capacity"]'
    project.factories(code, "a", block=block, defaults=SETTINGS)
    project.commit()
    project.edit("bench.py", "Semaphore(5)", "Semaphore(1)")
    outcome = project.perfsuite("compare", "main", "--html", "page.html")
    changes = outcome.only["metrics"]
    assert (outcome.code, changes["capacity"]["verdict"]) == (1, "regressed"), outcome.output
    assert changes["capacity"]["ratio"] < 0.5
    assert changes["latency"]["verdict"] != "regressed"
    assert "% fewer requests within a latency_p90 of 200 ms" in outcome.output
    low, high = outcome.only["base"]["details"]["capacity"]["interval"]
    assert low < high
    assert (project.root / "page.html").read_text().count('"points": [[') == 2


@pytest.mark.slow
def test_a_stream_is_held_to_its_first_token(project):
    code = (
        "import threading, time\nlock = threading.Lock()\n"
        "def call():\n    with lock:\n        time.sleep(0.01)\n"
        "    for word in 'abc':\n        yield word\n        time.sleep(0.01)\n"
        "def a(): return call\n"
    )
    block = 'load.within = { time_to_first_token_p90 = "1s", time_per_token = "1s" }'
    project.factories(code, "a", block=block, defaults=SETTINGS)
    outcome = project.perfsuite("run")
    assert 40 < capacity(outcome) < 130
    assert "within a time_to_first_token_p90 of 1.00 s and a time_per_token" in outcome.output


def service(project, *, seconds, room):
    project.write("serve.py", f"SECONDS, ROOM = {seconds}, {room}\n{SERVICE}")
    project.matrix(
        '[engines.it]\nkind = "server"\ncommand = "python serve.py {port}"\n'
        '[workloads.api]\nkind = "http"\npath = "/"\nbody.a = 1\n'
        '[[matrix]]\nworkload = "api"\nengine = "it"\nload.within.latency_p90 = "5s"\n',
        defaults=SETTINGS,
    )
    return project.perfsuite("run")


@pytest.mark.slow
def test_a_service_that_turns_requests_away_does_not_hold_that_rate(project):
    outcome = service(project, seconds=0.02, room=5)
    assert 10 < capacity(outcome) < 50
    assert "at too high a rate, a call failed" in outcome.output


@pytest.mark.slow
def test_a_service_that_keeps_its_client_busy_has_no_capacity(project, monkeypatch):
    # On a busy machine, the client may never get the half of a core that is its limit.
    monkeypatch.setattr("perfsuite.measuring.drivers.own_limits.DRIVERS_SHARE", 0.05)
    outcome = service(project, seconds=0, room=10_000)
    assert (outcome.code, "sending the requests" in outcome.output) == (3, True), outcome.output
