"""Wiring: settings, URLs, ASGI and the gpu-portal command. No rules live here."""
