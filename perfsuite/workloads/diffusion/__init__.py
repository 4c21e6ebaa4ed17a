"""Diffusion pipelines. diffusers' own loop runs on any engine, with its components replaced.

The parent imports `workload`, and what that imports at its top. The other modules import torch at
the top, so only functions import them.
"""
