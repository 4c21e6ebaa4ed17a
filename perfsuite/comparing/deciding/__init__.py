"""Decides pairs of sides by launching them. It knows nothing of checkouts or environments."""
