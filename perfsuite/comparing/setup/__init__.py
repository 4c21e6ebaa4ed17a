"""Makes two sides ready to run, and gives a frozen pair for each case. It decides nothing."""
