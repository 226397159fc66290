"""This package holds people and their right to use a cluster."""
