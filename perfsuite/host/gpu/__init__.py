"""GPUs as the parent sees them: which one a case gets, and what happens on it."""
