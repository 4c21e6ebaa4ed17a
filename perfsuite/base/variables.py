"""Environment variables through which the parent speaks to an engine."""

GPU_NAME_VARIABLE = "PERFSUITE_GPU"  # tells a worker the model of its GPU, for cache keys
GGML_LIBRARY_VARIABLE = "PERFSUITE_GGML_LIBRARY"  # replaces every ggml engine's `library`
