"""Metrics, error analysis and statistical comparison of runs."""
