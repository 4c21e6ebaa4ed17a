"""Presents records. Nothing here measures or decides."""
