"""Wiring: settings, URLs, ASGI, the API root and the gpu-portal command. No rules live here."""
