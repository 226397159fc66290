"""These commands talk to a portal from a laptop. They need no Django."""
