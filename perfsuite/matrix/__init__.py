"""Turns a matrix file into validated, frozen cases."""
