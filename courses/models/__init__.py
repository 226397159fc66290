from courses.models.course import Course, Member, TopUp
from courses.models.grading import CourseGrading, Grader, GraderZip, GradingRun
from courses.models.handing_in import Extension, FrozenCopy, HandInPolicy, HandInRules, Submission, Team
from courses.models.marking import Entrant, Leaderboard, Mark, Marking
from courses.models.questions import Question, QuestionPost
from courses.models.teaching import Assignment, Correction, Evening, HandOut, LabHour, ShortSessions, StarterFile
from courses.models.use import DailyUse, Ledger

__all__ = [
    "Assignment",
    "Correction",
    "Course",
    "CourseGrading",
    "DailyUse",
    "Entrant",
    "Evening",
    "Extension",
    "FrozenCopy",
    "Grader",
    "GraderZip",
    "GradingRun",
    "HandInPolicy",
    "HandInRules",
    "HandOut",
    "LabHour",
    "Leaderboard",
    "Ledger",
    "Mark",
    "Marking",
    "Member",
    "Question",
    "QuestionPost",
    "ShortSessions",
    "StarterFile",
    "Submission",
    "Team",
    "TopUp",
]
