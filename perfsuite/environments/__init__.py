"""What a worker runs in: checkouts, builds, and each side's own packages."""
