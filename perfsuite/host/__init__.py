"""This machine: its processes, locks and GPUs."""
