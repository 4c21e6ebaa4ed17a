"""Defines the records of what was measured, and reads and writes their files."""
