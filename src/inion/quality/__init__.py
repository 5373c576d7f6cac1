"""The signal-quality monitor: its baseline, its diagnosis and the repair of faulty channels."""
