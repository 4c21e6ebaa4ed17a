"""Any program, which is started anew for each call."""
