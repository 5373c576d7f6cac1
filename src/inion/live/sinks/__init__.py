"""Consumers of live predictions: LSL outlets, the terminal and autosave."""
