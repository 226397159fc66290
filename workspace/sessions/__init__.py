"""This package runs notebooks, terminals, SSH and other apps, each inside a job."""
