"""Finds inputs on which an ONNX model does its real work. `init` runs it as a process."""
