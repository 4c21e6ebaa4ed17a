"""Each engine's own profiler, behind one interface. They run in a worker that is never timed."""
