"""The asv plugin, and the benchmarks that it makes of a matrix. docs/asv.md describes both."""

from perfsuite.asv_plugin.functions import benchmarks

__all__ = ["benchmarks"]


def setup() -> None:
    """asv calls this once it has read its configuration."""
    from perfsuite.asv_plugin import environment

    environment.get_ready()
