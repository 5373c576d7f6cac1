"""Pre-training runs, and the cached corpus that they read."""
