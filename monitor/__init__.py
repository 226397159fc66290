"""The cluster as people see it: the queue, the nodes, use over time, and what admins do to them."""
