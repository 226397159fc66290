"""Composes, submits and follows jobs."""
