"""Accounts for every changed file: a case used it, it was applied, or it is out of reach."""
