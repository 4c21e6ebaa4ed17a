"""What `perfsuite init` writes into a repository."""
