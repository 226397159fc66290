"""Say what it costs a person that a hand-in came when it did."""

from courses.models import Member, Submission


def penalties(submissions: list[Submission]) -> dict[tuple[Submission, Member], float]:
    """Return the part of the mark, from 0 to 1, that each author loses. These hand-ins are of one assignment."""
    return {(submission, author): 0.0 for submission in submissions for author in submission.authors.all()}
