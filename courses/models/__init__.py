from courses.models.course import Course, Member, TopUp
from courses.models.teaching import Assignment, HandOut, LabHour, StarterFile
from courses.models.use import DailyUse, Ledger

__all__ = ["Assignment", "Course", "DailyUse", "HandOut", "LabHour", "Ledger", "Member", "StarterFile", "TopUp"]
