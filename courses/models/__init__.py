from courses.models.course import Course, Member, TopUp
from courses.models.grading import Grader, GradingRun
from courses.models.handing_in import Extension, FrozenCopy, HandInPolicy, HandInRules, Submission, Team
from courses.models.teaching import Assignment, HandOut, LabHour, StarterFile
from courses.models.use import DailyUse, Ledger

__all__ = [
    "Assignment",
    "Course",
    "DailyUse",
    "Extension",
    "FrozenCopy",
    "Grader",
    "GradingRun",
    "HandInPolicy",
    "HandInRules",
    "HandOut",
    "LabHour",
    "Ledger",
    "Member",
    "StarterFile",
    "Submission",
    "Team",
    "TopUp",
]
