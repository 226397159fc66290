"""Notebooks, terminals, SSH and other apps, each inside a job."""
