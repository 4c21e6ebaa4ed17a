"""No secret reaches a report, a record, the progress or an error."""

import base64
import http.server
import logging
import threading

import pytest
from support.project import GATE, PERF_TEST, PLAIN_ENGINE

import perfsuite
from perfsuite.errors import UsageError
from perfsuite.masking import mask

# Each input gets its own, so that masking one cannot cover for another.
INPUTS = "engine requires flag side build param pin index query inherited unnamed pipconfig"
SECRETS = {name: f"madeUp{number}Secret{name}" for number, name in enumerate(INPUTS.split())}
LEAK = "import os, sys; print(dict(os.environ), params); sys.stdout.flush()"
STEPS = {
    "nothing": {},
    "matrix": {"defaults": "timeout = "},
    "a matrix's key": {"engine": f"env.A = ['{SECRETS['engine']}']\nwrong = 1"},
    "build": {"build": "env; exit 1"},
    "pins": {"pins": "9"},
    "reading pins": {"pins": "2 ; ?"},
    "requires": {"requires": "9"},
    "load": {"load": f"{LEAK}; raise OSError(dict(os.environ), params)"},
    "a call": {"call": f"{LEAK}; raise OSError(dict(os.environ), params)"},
    "a crash": {"call": f"{LEAK}; os.abort()"},
    "outputs": {"call": "import os; return {str(dict(os.environ)): str(params)}"},
}


@pytest.fixture
def private_host(packages, monkeypatch):
    """Serves the wheels to those who give one of the passwords."""
    known = {base64.b64encode(f"ci:{secret}".encode()).decode() for secret in SECRETS.values()}

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=packages.wheels)

        def do_GET(self):
            if self.headers.get("Authorization", "").removeprefix("Basic ") in known:
                return super().do_GET()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield lambda secret: f"http://ci:{secret}@127.0.0.1:{host.server_port}"
        host.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_whichever_step_fails_no_output_holds_a_secret(project, packages, private_host, step):
    def wheel(name, version, secret):
        return f"{name} @ {private_host(secret)}/{name}-{version}-py3-none-any.whl"

    def write(version, fault):
        project.write(
            "perfsuite.toml",
            f"{GATE}{fault.get('defaults', '')}\n{PLAIN_ENGINE}"
            f"requires = ['{wheel('extra', fault.get('requires', 1), SECRETS['requires'])}']\n"
            f"env.LEVEL{version} = '{SECRETS['engine']}'\n{fault.get('engine', '')}\n"
            '[workloads.a]\nkind = "python"\nfactory = "bench:make"\n'
            "[[matrix]]\nworkload = 'a'\nengine = 'plain'\n"
            f"params.api_key = '{SECRETS['param']}'\n",
        )
        call, load = fault.get("call", "return 1"), fault.get("load", "import lib, extra, more")
        project.write(
            "bench.py", f"def make(**params):\n {load}\n def call():\n  {call}\n return call"
        )
        lines = [
            f"--find-links {private_host(SECRETS['index'])}/?token={SECRETS['query']}",
            wheel("lib", fault.get("pins", version), "${PIN}"),
        ]
        project.write("requirements.txt", "\n".join(lines))

    for name, version in (("lib", "1"), ("lib", "2"), ("extra", "1"), ("more", "1")):
        packages.publish(name, version)
    project.write("test_perf.py", PERF_TEST)
    write(1, {})
    project.commit()
    write(2, STEPS[step])
    env = {
        "PIN": SECRETS["pin"],
        "HF_TOKEN": SECRETS["inherited"],
        "ACCOUNT": SECRETS["unnamed"],
        "PIP_EXTRA_INDEX_URL": private_host(SECRETS["pipconfig"]),
    }
    out, more = project.root.parent, wheel("more", 1, SECRETS["flag"])
    build = f"API_TOKEN={SECRETS['build']} sh -c '{STEPS[step].get('build', 'true')}'"
    flags = ["--base-with", more, "--head-with", more, "--head-env", f"A={SECRETS['side']}"]
    flags += ["--build", build, "--html", out / "out.html", "--markdown", out / "out.md"]

    def whole_process(*arguments):  # so that all that reaches its streams is seen
        return project.finish(
            project.start("perfsuite", *arguments, "--json", project.json, env=env)
        )

    compared = whole_process("compare", "main", *flags)
    assert bool(compared.code) == (step != "nothing"), compared.output
    said = [compared.output, *(path.read_text() for path in out.glob("out.*"))]
    project.json.unlink(missing_ok=True)
    said.append(whole_process("run").output)
    said.append(project.pytest("--perf-compare=main", f"--junitxml={out}/out.xml", env=env).output)
    said += [path.read_text() for path in (*out.glob("out.*"), *project.stored_runs())]
    assert [name for name, secret in SECRETS.items() if secret in "".join(said)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a @ https://me:p@ss@example.invalid/a@1", "a @ https://****@example.invalid/a@1"),
        ("git+ssh://git@example.invalid/a", None),
        ("GET /a.whl?X-Amz-Signature=abcd1234&b=1", "GET /a.whl?X-Amz-Signature=****&b=1"),
        ("--api-key sk-abcdefgh --max-tokens 12345678", "--api-key **** --max-tokens 12345678"),
        ("Authorization: Bearer abcdefgh.ijk", "Authorization: Bearer ****"),
        ("time_per_token +12.3%, monkey=patched_it", None),
    ],
)  # fmt: skip
def test_credentials_are_known_by_their_place(text, expected):
    assert mask(text) == (expected or text)


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("DB_PASSWORD", "correct horse", True),
        ("WANDB_API_KEY", "0123456789" * 4, True),
        ("ACCOUNT", "ak_7f3Kq9ZpLm2xW", True),
        ("GITHUB_SHA", "012345678a" * 4, False),
        ("MODEL", "sentence-transformers/all-MiniLM-L6-v2", False),
        ("TOKENIZERS_BACKEND", "something", False),
        ("USE_AUTH", "true", False),
    ],
)
def test_an_inherited_variable_is_masked_only_if_it_may_be_a_secret(
    monkeypatch, name, value, is_secret
):
    monkeypatch.setenv(name, value)
    assert mask({"a": [f"<{value}>"]}) == {"a": ["<****>" if is_secret else f"<{value}>"]}


def test_the_apis_errors_and_log_are_masked(project, monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", secret := SECRETS["inherited"])
    with pytest.raises(UsageError, match=r"\*{4}"):
        perfsuite.load_matrix(project.root / secret)
    logging.getLogger("perfsuite").warning("with %s", secret)
    assert caplog.messages == ["with ****"]


def test_a_wrong_argument_is_not_quoted_with_its_password(project):
    outcome = project.perfsuite("run", f"http://ci:{SECRETS['flag']}@example.invalid")
    assert (outcome.code, "http://****@example.invalid" in outcome.output) == (2, True)
