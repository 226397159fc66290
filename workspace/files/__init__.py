"""A user's files on a cluster, always reached as that user."""
