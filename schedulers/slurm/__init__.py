"""Slurm: its script language, its output formats, and one back end per transport."""
