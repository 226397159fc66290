"""This program is the grading job. It runs on a compute node, with Python 3.7 or later and its standard library."""
