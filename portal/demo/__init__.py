"""This package makes a term of sample data for the trial."""
