"""This package offers modules, environments and container images. Jobs build them, never the login node."""
