"""The child process: its protocol, its clock, and its half of the drivers and probes.

This package always comes from the parent's copy of perfsuite, while the rest may come from the
commit under test. So it uses only those parts of the rest that `Job.PROTOCOL` stands for.
"""
