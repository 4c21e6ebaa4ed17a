"""Knows other benchmark tools' results by their keys, to say what they are."""

_KEYS = {
    "pytest-benchmark": {"benchmarks", "machine_info"},
    "Google Benchmark": {"benchmarks", "context"},
    "pyperf": {"benchmarks", "version"},
    "asv": {"result_columns", "results"},
    "llama-bench": {"avg_ts", "n_prompt"},
    "hyperfine": {"command", "times"},
}
_SMALLEST = (
    '{"format": 1, "cases": [{"id": "a", "workload": "a", "engine": "e", "status": "ok", '
    '"metrics": {"latency": {"unit": "s", "samples": [[0.021, 0.020], [0.022]]}}}]}'
)


def why_not_ours(document: object) -> str:
    """Goes on from a file's name."""
    inner = document.get("results") if isinstance(document, dict) else document
    tables = [document, *(inner[:1] if isinstance(inner, list) else ())]
    keys = {key for each in tables if isinstance(each, dict) for key in each}
    tool = next((name for name, marks in _KEYS.items() if marks <= keys), None)
    what = f"holds {tool}'s results" if tool else 'is not a results file: it has no "format" number'
    return (
        f'{what}. perfsuite reads its own format, which is "Format 1" in docs/results.md. '
        f"A script can write it, with a list of samples for each process:\n  {_SMALLEST}"
    )
