"""Finds and saves job templates: those that ship with the portal, those that admins publish, and users' own."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts.models import Grant, User
from accounts.notices import notify
from jobs.models import JobTemplate
from jobs.secrets import scripts as secrets

MAX_PER_USER = 100
# An admin can lock these groups of fields.
LOCKS = {
    "command": (_("Command"), ("command", "grid", "at_once", "follows_edits")),
    "gpu": (_("GPUs"), ("gpu", "gpus", "nodes")),
    "place": (_("Account, partition and QoS"), ("account", "partition", "qos", "nodelist")),
    "size": (_("CPU cores and memory"), ("cpus", "memory", "tasks")),
    "folder": (_("Working folder"), ("folder",)),
    "time": (_("Time limit"), ("time", "keep_going", "total")),
    "software": (_("Software"), ("modules", "environment_kind", "environment", "container")),
}


@dataclass(frozen=True)
class Preset:
    key: str
    title: str
    description: str
    typed: dict[str, list[str]]
    locks: tuple[str, ...] = ()
    wants_cards: bool = False

    def apply_locks(self, data: QueryDict) -> list[str]:
        """Put the locked values into a form's data, and return the names of their fields."""
        names = [name for lock in self.locks for name in LOCKS[lock][1]]
        for name in [*names, "base", "cluster"] if names else ():
            data.setlist(name, self.typed.get(name, [""]))
        return [*names, "cluster"] if names else []


@cache
def shipped() -> dict[str, Preset]:
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.toml"), key=lambda file: int(file.stem.partition("-")[0])):
        data, key = tomllib.loads(path.read_text(encoding="utf-8")), path.stem.partition("-")[2]
        typed = {name: [str(value)] for name, value in data["form"].items()}
        found[key] = Preset(key, data["title"], data["description"], typed, wants_cards=data.get("wants_cards", False))
    return found


def open_to(user: User) -> QuerySet[JobTemplate]:
    return JobTemplate.objects.filter(Q(owner=user) | Q(is_published=True), account="")


def managed_by(user: User) -> QuerySet[JobTemplate]:
    return open_to(user) if user.is_admin else JobTemplate.objects.filter(owner=user, is_published=False, account="")


def find(user: User, key: str) -> Preset | None:
    try:
        saved = UUID(key)
    except ValueError:
        return shipped().get(key)
    accounts = Grant.objects.active().filter(user=user, is_enrolment=True).values("slurm_account")
    # An assignment of another kind, such as a notebook, has no command for the job form.
    assigned = JobTemplate.objects.filter(account__in=accounts, is_published=True, assignment__kind="job")
    # Until an assignment opens, its template is for the course's staff alone.
    as_student = accounts.filter(member__role="student")
    assigned = assigned.exclude(account__in=as_student, assignment__rules__opens_at__gt=timezone.now())
    row = (open_to(user) | assigned).filter(pk=saved).first()
    # Admins are not held by the locks, or none could change a template.
    locks: Iterable[str] = row.locked if row and not user.is_admin else ()
    return Preset(key, row.title, row.description, typed_for(user, row), tuple(locks)) if row else None


def typed_for(user: User, template: JobTemplate) -> dict[str, list[str]]:
    """Return a template's values. Release 0.1.0 stored tokens in them, which only the template's owner gets.

    An assignment is whole for its course, since its author gave it to them, and their work must not stop.
    """
    if holds_token(template):
        _warn_owner(template)
        if user.pk != template.owner_id and not template.account:
            return secrets.with_masked_tokens(template.typed)
    return dict(template.typed)


def holds_token(template: JobTemplate) -> bool:
    return bool(secrets.with_masked_tokens(template.typed) != template.typed)


def warn_owners() -> None:
    """Tell the owners of templates that hold a token, so that they hear of it before someone else needs it."""
    for template in filter(holds_token, JobTemplate.objects.iterator()):
        _warn_owner(template)


def _warn_owner(template: JobTemplate) -> None:
    subject = gettext("Your template seems to hold a token")
    body = gettext(
        "“%s” seems to hold a token. Open it in the job form, move the token to a secret or take it out, and press "
        "“Save as a template”. Then delete the old template or, in an assignment, choose the new one as its job."
    )
    path, told = reverse("jobs:new", query={"template": str(template.pk)}), {template.owner}
    if task := getattr(template, "assignment", None):
        path = reverse("courses:assignment", args=[task.course_id, task.pk])
        told.add(task.course.lead)
    if template.is_published:
        for_students = gettext("Until then, students can start it as before, and can read the token.")
        body += " " + (for_students if task else gettext("Until then, others get it without the token."))
        body += " " + gettext("They may have it already, so have the service that issued it revoke it.")
    for person in told:
        if person.is_active and not person.notices.filter(subject=subject, path=path).exists():
            notify(person, subject, body % template.title, path=path)


def latest_assigned(account: str) -> list[JobTemplate]:
    """Return the templates of a course's latest assignments that run something and are open to its students."""
    published = JobTemplate.objects.filter(account=account, is_published=True, assignment__kind__in=("job", "notebook"))
    return list(published.exclude(assignment__rules__opens_at__gt=timezone.now()).order_by("-assignment__pk")[:10])


def save(user: User, title: str, typed: dict[str, list[str]]) -> JobTemplate:
    if user.job_templates.filter(account="").count() >= MAX_PER_USER:
        raise ValidationError(gettext("You have %d templates already. Delete one first.") % MAX_PER_USER)
    kept = {name: values for name, values in typed.items() if name not in ("template", "after")}
    return JobTemplate.objects.create(owner=user, title=title[:100], typed=secrets.without_tokens(kept))
