"""A space is a folder on the cluster that a course, a project or a team shares."""
