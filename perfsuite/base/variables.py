"""Environment variables that the parent sets for its children."""

GPU_NAME_VARIABLE = "PERFSUITE_GPU"  # tells a worker the model of its GPU, for cache keys
# Any workload may import these libraries. Each switch is set unless the user has set it.
NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
}
