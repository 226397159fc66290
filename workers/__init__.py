"""Thin tasks, and the two ways to run them: Celery and the embedded runner."""
