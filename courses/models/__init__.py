from courses.models.course import Course, Member, TopUp
from courses.models.teaching import Assignment, LabHour, StarterFile
from courses.models.use import DailyUse, Ledger

__all__ = ["Assignment", "Course", "DailyUse", "LabHour", "Ledger", "Member", "StarterFile", "TopUp"]
