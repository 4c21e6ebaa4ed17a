"""Comparing results files: units, and files that hold only a part of a run."""

import json

import pytest

from perfsuite.base.units import conversion
from perfsuite.cli import main


def case(name="a", latency=(1, "s"), *, more=None, **keys):
    figures = {"latency": latency, **(more or {})}
    metrics = {
        key: {"unit": unit, "samples": [[value * (1 + n / 1000)] for n in range(5)]}
        for key, (value, unit) in figures.items()
    }
    return {"id": name, "workload": name, "engine": "e", "status": "ok", "metrics": metrics, **keys}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(base, head, *flags):
        paths = [tmp_path / f"{name}.json" for name in ("base", "head", "out")]
        for path, side in zip(paths, (base, head), strict=False):
            document = side if isinstance(side, dict) else {"cases": side}
            path.write_text(json.dumps({"format": 1, **document}))
        code = main(["compare", *map(str, paths[:2]), "--json", str(paths[2]), *flags])
        return code, [each["verdict"] for each in json.loads(paths[2].read_text())["cases"]]

    return run


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("ms", ("s", 1e-3)),
        ("\N{MICRO SIGN}s", ("s", 1e-6)),
        (" Seconds", ("s", 1)),
        ("ms/token", ("s", 1e-3)),
        ("s/it", ("s", 1)),
        ("QPS", ("1/s", 1)),
        ("1/s", ("1/s", 1)),
        ("images per second", ("1/s", 1)),
        ("req/min", ("1/s", 1 / 60)),
        ("MB/s", ("1/s", 1e6)),
        ("MiB", ("B", 2**20)),
        ("mJ", ("J", 1e-3)),
        ("ktok/s", None),
        ("cycles", None),
        ("", None),
    ],
)
def test_units(written, expected):
    assert conversion(written) == expected


def test_the_sides_may_use_different_units(compare):
    base = [case("same", (2, "s")), case("slower", (2, "s")), case("fewer", (60, "qps"))]
    head = [case("same", (2000, "ms")), case("slower", (5e6, "us")), case("fewer", (60, "/min"))]
    assert compare(base, head) == (1, ["unchanged", "regressed", "regressed"])


def test_an_unknown_unit_is_named(compare, capsys):
    odd = [case(more={"work": (5, "cycles")})]
    assert compare(odd, odd) == (3, ["error"])
    assert "work is in 'cycles'" in capsys.readouterr().out
    scored = [case(more={"top1": (70, "%"), "gflops": (1, "GFLOP/s")})]
    assert compare(scored, scored) == (0, ["unchanged"])
    assert "no cost: top1 (%)\n" in capsys.readouterr().out


def test_a_part_of_a_run_is_no_pass(compare):
    both, shard = [case("a"), case("b")], {"index": 1, "count": 2, "of": ["a", "b"]}
    parts = [
        {"complete": False},
        {"shard": shard},
        {"matrix": {"cases": {"a": [], "b": []}}},
    ]
    for part in ({"cases": both[:1], **each} for each in parts):
        assert (compare(part, both)[0], compare(both, part)[0]) == (3, 3)
    assert compare({"cases": both, "complete": False}, both)[0] == 3
    assert compare(*[{"cases": both[:1], "shard": shard}] * 2) == (0, ["unchanged"])
    assert compare(part, both, "-k", "a") == (0, ["unchanged"])
    assert compare(both[:1], both) == (0, ["unchanged", "added"])
    assert compare(both[:1], both[1:]) == (3, ["added", "removed"])
    assert compare(both, both, "--gate", "energy")[0] == 3


def test_a_fingerprint_follows_a_rename_and_refuses_another_job(compare):
    base = [case("old", fingerprint="f")]
    assert compare(base, [case("new", (3, "s"), fingerprint="f")]) == (1, ["regressed"])
    assert compare(base, [case("old", fingerprint="g")]) == (3, ["error"])
    with_param = case("old-x_1", (3, "s"), workload="old", params={"x": 1}, fingerprint="g")
    assert compare(base, [with_param]) == (1, ["regressed"])


def test_a_runs_waivers_and_limits_count_as_its_matrix_does(compare):
    entry = {"cases": "gpu", "metric": "latency", "up_to": 3, "reason": "why"}
    facts = {"matrix": {"cases": {"a": ["gpu"]}, "waivers": [entry]}}
    base, slower = [case(threshold=0.02)], [case(latency=(3, "s"))]
    assert compare(base, {"cases": slower, **facts}) == (0, ["accepted"])
    assert compare({"cases": base, **facts}, {"cases": slower, **facts}) == (1, ["regressed"])
    assert compare(base, [case(latency=(3, "s"), threshold=5)]) == (0, ["accepted"])


@pytest.mark.parametrize(
    ("metric", "unit", "limit", "expected"),
    [
        ("peak_rss", "B", {"memory_floor": 1e6}, "regressed"),
        ("peak_rss", "B", {"memory_floor": 1e9}, "unchanged"),
        ("latency_p95", "s", {"threshold": 0.1}, "regressed"),
        ("latency_p95", "s", {"threshold": 0.9}, "unchanged"),
    ],
)
def test_results_files_and_history_use_the_limits_that_a_run_stored(
    compare, tmp_path, metric, unit, limit, expected
):
    def run(value):
        found = case(more={metric: (value, unit)})
        (found if "memory_floor" in limit else found["metrics"][metric]).update(limit)
        found["metrics"]["latency"]["samples"] = [[1 + n / 1000] * 1000 for n in range(5)]
        return [found]

    assert compare(run(2e8), run(3e8))[1] == [expected]
    paths = [tmp_path / f"{n}.json" for n in range(20)]
    for n, path in enumerate(paths):
        path.write_text(json.dumps({"format": 1, "cases": run((2e8 if n < 10 else 3e8) + n % 3)}))
    main(["history", *map(str, paths), "--json", str(out := tmp_path / "history.json")])
    changed = [each["metric"] for each in json.loads(out.read_text())["changes"]]
    assert changed == [metric] * (expected == "regressed")


def test_the_command_that_repeats_a_failure_has_its_false_alarm_rate(compare, capsys):
    assert compare([case()], [case(latency=(3, "s"))], "--false-alarm-rate", "5%")[0] == 1
    assert "--false-alarm-rate 5%" in capsys.readouterr().out.partition("To repeat it:")[2]
