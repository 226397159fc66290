"""Join a course to a learning platform by LTI 1.3: launches, deep links, the roster and marks."""
