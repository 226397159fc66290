"""Modules, environments and container images. Whatever is built is built by a job, never on the login node."""
