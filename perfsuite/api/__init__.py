"""What the fronts call. Only the names that `perfsuite` exports are public."""
