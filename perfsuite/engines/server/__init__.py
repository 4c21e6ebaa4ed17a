"""Any program that serves HTTP: an OpenAI-style server, or a project's own service."""
