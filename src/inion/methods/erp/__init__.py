"""Methods for event-related potentials."""
