"""`rank`: sorts cases into jobs, races each job's candidates, and records the standings."""
