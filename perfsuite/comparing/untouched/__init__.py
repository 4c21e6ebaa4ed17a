"""`--skip-untouched`: the cases that a change cannot have reached."""
