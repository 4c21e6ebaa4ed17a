"""Pure functions from numbers to decisions."""
