"""Any program with OpenAI's streaming completions API."""
