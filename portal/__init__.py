"""This package wires up the settings, the URLs, ASGI and the gpu-portal command. No rules live here."""
