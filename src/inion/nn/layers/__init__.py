"""Layers and kernels that the architectures share."""
