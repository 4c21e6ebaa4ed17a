"""The parent's half of each driver, which decides what calls a launch makes, and how many."""
