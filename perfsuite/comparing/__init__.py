"""Compares two sides: their checkouts, their launches in turn, and the run's schedule."""
