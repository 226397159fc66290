"""A term of sample data for the trial."""
