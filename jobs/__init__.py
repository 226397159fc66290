"""The life of a job: compose, submit, follow."""
