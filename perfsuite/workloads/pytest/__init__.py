"""The tests that a project already has, each of which is a case."""
