"""This package reaches a user's files on a cluster, always as that user."""
