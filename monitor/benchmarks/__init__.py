"""Measures GPUs by ordinary jobs, and compares the results."""
