"""Discovery of recordings, their sidecar files and their subjects."""
