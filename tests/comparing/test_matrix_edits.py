"""Whatever a pull request does to the matrix, none of the base's cases passes unseen."""

import json

from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.project import NAPS

import perfsuite
from perfsuite.errors import PerfsuiteError
from perfsuite.matrix.tables import Block, Defaults
from perfsuite.sdk.options import OwnDeviceOptions, declared_groups
from perfsuite.verdict.exit_codes import compare_exit_code
from perfsuite.workloads.python import PythonOptions

BENCH = """
import os

def fast(n=1, heavy=False):
    return nap(0.03 if heavy or os.getenv("HEAVY") else 0.003)

def slow(**params):
    return nap(0.03)
"""
BASE = {
    "defaults": {"min_samples": 3, "min_time": "10ms", "gate": "latency", "threshold": "200%"},
    "engine": {"name": "e", "kind": "python"},
    "workload": {"name": "w", "kind": "python", "factory": "bench:fast"},
    "block": {"params": {"n": [1, 2]}},
}
# Other values for each key. None deletes it.
SETTINGS = {
    "threshold": ["5000%"], "ceiling": ["5000%"], "timeout": ["1min"], "launches": [1],
    "min_time": ["1ms"], "min_samples": [1], "max_warmup": ["1ms"], "gate": ["peak_rss", "energy"],
    "memory_floor": ["1GB"], "tolerance": [{"rtol": 1}], "compare_time": ["1ms"],
    "growth_floor": ["1GB"], "startup_threshold": ["5000%"], "cpu_threshold": ["5000%"],
    "alternate": ["launches"],
    "fork": [False], "tail_threshold": ["5000%"], "load": [{"concurrency": 2}],
}  # fmt: skip
EDITS = {
    "defaults": SETTINGS | {
        "threads": [2], "opt_in_tags": ["rare"], "build": ["true", "false"], "pythonpath": ["lib"],
        "harness": ["**"], "pins": [[], "absent.txt"],
    },
    "engine": {
        "name": ["f"], "was": ["e"], "kind": ["onnxruntime"], "optional": [True], "threads": [2],
        "python": ["absent"], "requires": ["--no-index"], "env": [{"HEAVY": 1}],
        "device": ["cpu", "gpu"], "gpus": [2],
    },
    "workload": {
        "name": ["v"], "was": ["w"], "factory": ["bench:slow", "absent:make"], "seed": [1],
        "repeatable": [False], "warmup": [False], "items": [9], "params": [{"heavy": True}],
        "inputs": [{"x": {"shape": 1}}], "dataset": ["absent.jsonl"], "cycle": [{"m": [1, 2]}],
        "field": ["text"],
    },
    "block": SETTINGS | {
        "workload": ["absent"], "engine": ["absent"], "reference": ["e"], "exclude": [{"n": 1}],
        "params": [None, {"n": [2, 3]}, {"n": 7}, {"n": [1, 2], "heavy": True}],
        "tags": ["slow", "rare"], "budget": [{"latency": "1h"}], "known_faults": [{"reason": "r"}],
        "vary": [{"threads": [1, 2]}, {"factory": ["bench:slow"]}],
    },
}  # fmt: skip
SLOWER = [
    ("engine", "env", {"HEAVY": 1}),
    ("workload", "factory", "bench:slow"),
    ("workload", "params", {"heavy": True}),
    ("block", "params", {"n": [1, 2], "heavy": True}),
]
ANY_EDIT = st.sampled_from(
    [(table, k, value) for table, keys in EDITS.items() for k in keys for value in keys[k]]
)
WAIVERS = [
    [],
    [{"cases": "n_1", "metric": "latency", "up_to": "5000%", "reason": "r"}],
    [{"cases": "w or v", "metric": "comparison", "reason": "r"}],
]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def edited(edits):
    tables = {name: dict(table) for name, table in BASE.items()}
    for table, key, value in edits:
        tables[table][key] = value
    return tables


def matrix_text(edits=(), waivers=()):
    defaults, engine, workload, block = edited(edits).values()
    names = {"engine": engine.pop("name"), "workload": workload.pop("name")}
    document = {
        "defaults": defaults,
        "engines": {names["engine"]: engine},
        "workloads": {names["workload"]: workload},
        "matrix": [names | block],
        "accept": list(waivers),
    }
    return "".join(f"{key} = {toml(value)}\n" for key, value in document.items())


def test_every_key_has_an_edit():
    tables = (Defaults, OwnDeviceOptions, PythonOptions, Block)
    for table, keys in zip(tables, EDITS.values(), strict=True):
        assert set(declared_groups(table)) <= set(keys)


def test_each_case_is_compared_removed_or_accepted_or_the_run_fails(scripted):
    scripted.write("bench.py", NAPS + BENCH)
    scripted.write("perfsuite.toml", matrix_text())
    scripted.commit()
    passed, failed = [], []

    @settings(max_examples=30)
    @given(
        st.lists(ANY_EDIT, max_size=3), st.sampled_from([None, *SLOWER]), st.sampled_from(WAIVERS)
    )
    @example([("workload", "name", "v")], SLOWER[1], [])
    @example([("workload", "name", "v"), ("workload", "was", "w")], SLOWER[1], [])
    @example([("defaults", "harness", "**"), ("block", "gate", "peak_rss")], SLOWER[0], [])
    @example([("block", "vary", {"threads": [1, 2]})], SLOWER[1], [])
    @example([("block", "threshold", "5000%")], SLOWER[3], [])
    @example([("engine", "optional", True), ("engine", "python", "absent")], None, WAIVERS[2])
    def check(edits, slower, waivers):
        path = scripted.write(
            "perfsuite.toml", matrix_text([*edits, *filter(None, [slower])], waivers)
        )
        try:
            comparison = perfsuite.compare("main", matrix=path)
        except PerfsuiteError:
            return
        if compare_exit_code(comparison, strict=False):
            failed.append(slower)
            return
        passed.append(slower)
        fates = {
            (case.base or case).id: case for case in comparison.cases if case.verdict != "added"
        }
        assert set(fates) == {"w-e-n_1", "w-e-n_2"}
        assert any(case.metrics or case.accepted for case in fates.values())
        for case in fates.values():
            if case.verdict == "accepted":
                assert all(a.waiver or "loosened" in a.reason for a in case.accepted), case.accepted
                assert case.accepted
            elif case.verdict != "removed":
                assert case.metrics
                assert slower is None, "it takes ten times as long, and passed"

    check()
    assert len(passed) >= 8, "too few examples reached the assertions"
    assert any(passed), "no slowdown was accepted"
    assert any(failed), "no slowdown failed"
