"""Students ask a course's staff about a job or an assignment, and the staff answer."""
