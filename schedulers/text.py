from client.text import decode

__all__ = ["decode"]
