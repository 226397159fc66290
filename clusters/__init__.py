"""This package holds the site file, and snapshots of what each cluster has and is doing."""
