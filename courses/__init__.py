"""This package runs courses and research projects: rosters, budgets, assignments and usage reports."""
