"""This package shows the cluster's queue, its nodes and its use over time, and lets admins act on them."""
