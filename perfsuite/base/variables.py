"""Environment variables that the parent sets for its children."""

import os

GPU_NAME_VARIABLE = "PERFSUITE_GPU"  # tells a worker the model of its GPU, for cache keys
# The engine's `threads`, or else the usable cores if the machine has more than those.
THREADS_VARIABLE = "PERFSUITE_THREADS"
# Any workload may import these libraries. Each switch is set unless the user has set it.
NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OLLAMA_NO_CLOUD": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
}


def default_threads() -> int | None:
    """Give a worker's limit on threads, or None where each library's own default suits."""
    written = os.environ.get(THREADS_VARIABLE, "")
    return int(written) if written.isdigit() else None
