"""Runs each side of a comparison with the package versions that its own files name."""
