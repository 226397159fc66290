"""Measure GPUs by ordinary jobs, and compare the results."""
