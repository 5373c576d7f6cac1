"""The window, refresh timing and renderer for visual stimuli."""
