"""Words that a matrix and a results file share. Apart from the records, which are slow to load."""

STATISTICS = ("min", "max", "mean", "p90", "p95", "p99")  # that a budget can name
STAGE_PREFIX = "stage_"
MODEL_SIZE = "model_size"
# What a waiver may name besides a metric.
OUTPUTS = "outputs"
COMPARISON = "comparison"
FIRST_WRONG = "first_wrong_input"  # in a result's details
# What `peak_rss` meant in results that lack this metric.
EARLY_PEAK = "peak_rss_second_call"
