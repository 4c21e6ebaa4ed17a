"""Follows the user's code in a worker that is never timed, to say where a cost comes from."""
