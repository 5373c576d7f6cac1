"""Benchmarks of Inion. Run `python -m benchmarks --help` from the repository root."""
