"""Give the marks that students may see."""

from dataclasses import dataclass
from datetime import datetime

from courses.models import Assignment, Member


@dataclass(frozen=True)
class ReleasedMark:
    member: Member
    points: float
    out_of: float
    comment: str
    handed_in_at: datetime | None


def marks_of(assignment: Assignment) -> list[ReleasedMark]:
    """Return one for each enrolled student who has a mark, once the assignment's marks are released."""
    return []
