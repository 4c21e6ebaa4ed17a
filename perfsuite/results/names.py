"""Words that a matrix and a results file share. Apart from the records, which are slow to load."""

from collections.abc import Mapping

STATISTICS = ("min", "max", "mean", "p90", "p95", "p99")  # that a budget can name
STAGE_PREFIX = "stage_"
MODEL_SIZE = "model_size"
# What a waiver may name besides a metric.
OUTPUTS = "outputs"
COMPARISON = "comparison"
# These are in a result's details.
FIRST_WRONG = "first_wrong_input"
SCORE = "score"
LOAD_CURVE = "load_curve"  # for each launch, the rates that were offered, with the limited figures
CAPACITY = "capacity"  # its limits and its interval
# What `peak_rss` meant in results that lack this metric.
EARLY_PEAK = "peak_rss_second_call"


def with_values(name: str, values: Mapping[str, object]) -> str:
    """Name a job by its workload and params, or a configuration by its engine and what varies."""

    def shown(value: object) -> str:
        if isinstance(value, list):
            return ("x" if all(type(each) is int for each in value) else " ").join(map(str, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    named = (shown(v) if key == "shape" else f"{key}={shown(v)}" for key, v in values.items())
    return " ".join([name, *named])
