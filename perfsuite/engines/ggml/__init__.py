"""ggml's convolution paths, on any build of the library."""
