"""One case on one side or two: launches, the timing loop and checks."""
