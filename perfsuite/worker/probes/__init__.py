"""What the worker reads of itself. Each module describes its metrics as plain data."""
