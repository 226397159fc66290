"""Reads a run's metrics from what it prints and writes, draws them, and compares runs by them."""
