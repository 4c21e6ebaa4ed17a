"""The built-in probes that run in the worker. Every `Probe` in this package reads every case."""
