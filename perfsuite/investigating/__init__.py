"""Questions beyond one comparison: why, since when, and which engine."""
