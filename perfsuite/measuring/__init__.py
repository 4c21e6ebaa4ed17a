"""One case on one side or two: launches, the sampling loop and checks."""
