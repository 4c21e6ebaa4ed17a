"""TensorRT 10 and 11, through its Python bindings and cuda-python."""
