"""Reads the samples of a dataset, in each of the forms that people keep their data in."""
