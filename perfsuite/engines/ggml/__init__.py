"""ggml's convolution paths, on any build of the library."""

LIBRARY_VARIABLE = "PERFSUITE_GGML_LIBRARY"  # replaces every ggml engine's `library`
