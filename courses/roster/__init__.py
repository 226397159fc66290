"""Read a class list as learning platforms, spreadsheets and mail programs write it. This needs no Django."""

from courses.roster.people import Roster, Skipped, Student, read
from courses.roster.tables import MAX_BYTES, MAX_ROWS, Unreadable

__all__ = ["MAX_BYTES", "MAX_ROWS", "Roster", "Skipped", "Student", "Unreadable", "read"]
