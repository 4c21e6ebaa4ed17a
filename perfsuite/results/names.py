"""Words that a matrix and a results file share. Apart from the records, which are slow to load."""

STATISTICS = ("min", "max", "mean", "p90", "p95", "p99")  # that a budget can name
STAGE_PREFIX = "stage_"
# What a waiver may name besides a metric.
OUTPUTS = "outputs"
COMPARISON = "comparison"
GROWTH = "memory_growth"
# The two parts of a call that streams, and the second's inverse.
FIRST_TOKEN, PER_TOKEN = STREAM_PARTS = ("time_to_first_token", "time_per_token")
TOKEN_RATE = "tokens_per_second"
# The calls that a launch needs for each. At 99%, one or two of them are then past that rank.
TAILS = {"latency_p90": 64, "latency_p95": 130, "latency_p99": 459}
# What `peak_rss` meant in results that lack this metric.
EARLY_PEAK = "peak_rss_second_call"
