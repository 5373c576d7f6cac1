"""Baselines built on other libraries."""
