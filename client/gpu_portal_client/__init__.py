"""The commands that talk to a portal from a laptop. No Django."""
