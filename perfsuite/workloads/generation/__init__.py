"""Greedy text generation, of a fixed number of tokens."""
