"""What any page or task needs, whatever its subject."""
