"""What a plug-in imports."""
