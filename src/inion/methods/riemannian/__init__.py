"""Methods on spatial covariance matrices."""
