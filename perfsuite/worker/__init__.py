"""The child process: protocol, clock, drivers and probes.

This package always comes from the parent's copy of perfsuite, while the rest may come from the
commit under test. So it imports nothing else of perfsuite's, except `job`.
"""
