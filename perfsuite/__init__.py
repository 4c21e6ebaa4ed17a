"""A declarative performance regression suite for ML inference."""

__version__ = "0.1.0"
