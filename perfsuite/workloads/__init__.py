"""Workloads: each says what is computed, inside a worker."""
