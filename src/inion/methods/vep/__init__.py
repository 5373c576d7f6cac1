"""Methods for steady-state and code-modulated visual evoked potentials."""
