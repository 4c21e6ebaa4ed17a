"""Engines: each turns a workload's components into callables, inside a worker."""
