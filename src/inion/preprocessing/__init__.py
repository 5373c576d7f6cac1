"""Filters, resampling, windowing and channel interpolation."""
