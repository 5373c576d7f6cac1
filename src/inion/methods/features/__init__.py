"""Feature extraction and linear models that several methods share."""
