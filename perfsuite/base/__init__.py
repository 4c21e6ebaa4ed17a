"""Units, files, tensors and the cache, for both sides of the process boundary."""
