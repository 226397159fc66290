"""Talks to schedulers. Plain typed Python: nothing here imports Django."""
