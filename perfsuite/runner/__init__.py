"""The parent: starts workers in their environments, holds the device, and measures."""
