"""Show the staff who has started an assignment and who has handed it in, and give them all of it as one zip."""

import zipfile
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass

from anyascii import anyascii
from django.utils.text import slugify

from accounts import audit
from core.waiting import release_db_connection
from courses.handin import copies, lateness, teams
from courses.models import Assignment, DailyUse, Member, Submission
from workspace.files.downloading import ZipBuffer

MANIFEST = (
    *("name", "email", "section", "state", "team", "attempt", "is_last", "handed_in_at", "counts_from", "days_late"),
    *("penalty_percent", "changed_after_click", "folder", "sha256", "receipt", "note"),
)


@dataclass(frozen=True)
class Row:
    member: Member
    has_started: bool
    count: int
    last: Submission | None
    late: lateness.Lateness | None

    @property
    def state(self) -> str:
        if self.last and self.late:
            return "late" if self.late.is_late else "on_time"
        return "started" if self.has_started else "not_started"

    @property
    def needs_a_look(self) -> bool:
        last, late = self.last, self.late
        return bool(
            last and late and (late.was_copied_late or last.is_in_doubt or (last.changed and not last.changed_at))
        )


def hand_ins(assignment: Assignment) -> list[Submission]:
    """Return the students' hand-ins that count, or will once they are copied, oldest first."""
    rows = assignment.submissions.filter(is_trial=False, failed_at=None).defer("files", "left_out")
    return list(rows.select_related("team"))


def rows(assignment: Assignment) -> list[Row]:
    """Return one for each student. They have started once they have fetched its files, or run a job in its folder."""
    course, theirs = assignment.course, defaultdict(list)
    for (submission, author), late in lateness.assess(hand_ins(assignment)).items():
        theirs[author.pk].append((submission, late))
    fetched = set(assignment.hand_outs.values_list("member", flat=True))
    used = DailyUse.objects.filter(course=course, assignment=assignment.slug)
    ran = set(used.order_by().values_list("login", flat=True).distinct())
    found = []
    for member in teams.students(course).select_related("user"):
        has_started = member.pk in fetched or bool(member.user and member.user.cluster_username in ran)
        last, lateness_of_last = theirs[member.pk][-1] if theirs[member.pk] else (None, None)
        found.append(Row(member, has_started, len(theirs[member.pk]), last, lateness_of_last))
    return found


def zip_pieces(assignment: Assignment) -> Generator[bytes, None, None]:
    """Yield every hand-in in a folder of its own, and manifest.csv. One copy at a time is in memory."""
    submissions, zone = hand_ins(assignment), assignment.course.clock
    assessed, buffer = lateness.assess(submissions), ZipBuffer()
    last = {author: submission for submission, author in assessed}
    counts, lines = defaultdict[object, int](int), list[tuple[object, ...]]()
    with zipfile.ZipFile(buffer, "w") as archive:
        for submission in submissions:
            authors = list(submission.authors.all())
            owner = slugify(anyascii(str(submission.team or next(iter(authors), ""))))[:60] or "student"
            owner += f"-team{submission.team_id}" if submission.team_id else f"-{submission.sender_id}"
            counts[owner] += 1
            folder, stored = f"{owner}/{counts[owner]}", copies.archive_of(submission)
            release_db_connection()
            for file in copies.files_in(stored) if stored else ():
                entry = copies.entry_for(f"{folder}/{file.path}", file.is_program)
                entry.date_time = submission.handed_in_at.astimezone(zone).timetuple()[:6]
                archive.writestr(entry, file.content, compresslevel=1)
                yield buffer.take()
            note = "" if stored else "It waits to be copied." if submission.is_waiting else "Its copy has expired."
            for author in authors:
                counts[author] += 1
                late = assessed[submission, author]
                who = (author.name, author.email, author.section, author.state, submission.team or "")
                times = (
                    moment.astimezone(zone).isoformat() for moment in (submission.handed_in_at, submission.counts_from)
                )
                timing = (counts[author], last[author] == submission, *times, late.days, late.percent)
                copy = ("; ".join(submission.changed), folder if stored else "", submission.sha256, submission.pk, note)
                lines.append((*who, *timing, *copy))
        archive.writestr("manifest.csv", "\ufeff" + audit.as_csv([MANIFEST, *lines]))
    yield buffer.take()
