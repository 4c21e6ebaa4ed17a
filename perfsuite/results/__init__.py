"""Records of what was measured, their file format, and the store."""
