"""The worker's half of each driver, which makes the calls. Each declares the metrics it gives."""
