"""The decision pipeline: its stages, and the runner that drives them."""
