"""Recordings, channel names, errors, validation, fingerprints and parallelism."""
