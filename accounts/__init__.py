"""People and their right to use a cluster."""
