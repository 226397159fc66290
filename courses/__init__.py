"""Courses and research projects: rosters, budgets, assignments and usage reports."""
