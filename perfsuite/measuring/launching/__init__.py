"""Starts a worker for a case, and gets the case loaded in it."""
