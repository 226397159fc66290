from courses.models.course import Course, Member, TopUp
from courses.models.grading import CourseGrading, Grader, GraderZip, GradingRun
from courses.models.handing_in import FrozenCopy, HandInRules, Submission, Team
from courses.models.teaching import Assignment, HandOut, LabHour, StarterFile
from courses.models.use import DailyUse, Ledger

__all__ = [
    "Assignment",
    "Course",
    "CourseGrading",
    "DailyUse",
    "FrozenCopy",
    "Grader",
    "GraderZip",
    "GradingRun",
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
