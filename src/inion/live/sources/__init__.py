"""Sources of live signal and markers: LSL streams, BrainFlow boards and replay."""
