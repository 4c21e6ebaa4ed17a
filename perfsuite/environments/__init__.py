"""What a worker runs in: checkouts, pins, overlays and builds."""
