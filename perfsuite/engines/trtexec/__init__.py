"""NVIDIA's trtexec, which builds and times a model itself."""
