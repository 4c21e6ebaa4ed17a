"""asv's view of perfsuite.toml. It follows edits of the matrix, and needs none itself."""

from perfsuite.asv_plugin import benchmarks as _benchmarks

globals().update(_benchmarks(__file__))
