"""This package holds what any page or task needs, whatever its subject."""
