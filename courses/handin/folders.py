"""Read a student's assignment folder on the cluster, in their name and in one command."""

import json
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field, ValidationError

from accounts import credentials, people
from clusters import connections
from clusters.site import Cluster
from courses.handin.copies import File
from courses.models import HandInRules, Member
from gpu_portal_client import handed_files
from schedulers.errors import SchedulerError, Unavailable
from schedulers.shell import Result, Shell

SECONDS = 60
_Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
_Age = Annotated[float, Field(gt=-1e10, lt=1e10)]


class Listed(BaseModel):
    path: _Text
    size: int = Field(ge=0)
    is_program: bool
    age: _Age


class Listing(BaseModel):
    """A student's start-up files can change what the login node answers, so all of it is checked."""

    has_folder: bool = True
    files: list[Listed] = Field([], max_length=handed_files.MAX_FILES)
    folders: dict[_Text, _Age] = Field({}, max_length=handed_files.MAX_ENTRIES)
    left_out: dict[_Text, _Text] = Field({}, max_length=handed_files.MAX_NOTES)
    missing: list[_Text] = Field([], max_length=100)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True)
class Reading:
    listing: Listing
    files: list[File]
    asked_at: datetime

    def changed_after(self, moment: datetime) -> dict[str, datetime]:
        """Return when each file, and each folder with a final slash, changed, if that was later.

        The cluster gives ages by the clock of its disk, and they are counted back from the portal's time at which the
        command was sent. So the two clocks need not agree, and no change is dated later than it was.
        """
        ages = {file.path: file.age for file in self.listing.files}
        ages |= {f"{path or '.'}/": age for path, age in self.listing.folders.items()}
        times = {path: min(self.asked_at - timedelta(seconds=age), timezone.now()) for path, age in ages.items()}
        return {path: at for path, at in times.items() if at > moment}


def account_of(member: Member) -> tuple[Cluster, str]:
    """Return the member's cluster and login, or raise Unavailable."""
    cluster = people.cluster_for(member.user, member.course.cluster) if member.user else None
    if not (member.user and cluster and cluster.supports.login_node):
        raise Unavailable(_("Your account on the cluster is not open."))
    return cluster, people.login_name(member.user, cluster)


def preview(member: Member, rules: HandInRules) -> Listing:
    """List what would go. A worker looks, on the connection by which it will soon fetch the copy."""
    cluster, login = account_of(member)
    result = credentials.run_once(cluster, _command(rules.assignment.folder, rules, with_bytes=False), as_user=login)
    return _parse(result, rules, with_bytes=False)[0]


def read(shell: Shell, login: str, rules: HandInRules) -> Reading:
    """Raise a SchedulerError if the folder could not be read this time."""
    command, asked_at = _command(rules.assignment.folder, rules, with_bytes=True), list[datetime]()
    result = shell.run(command, as_user=login, timeout=SECONDS, when_ready=lambda: asked_at.append(timezone.now()))
    listing, body = _parse(result, rules, with_bytes=True)
    files, start = [], 0
    for file in listing.files:
        files.append(File(file.path, body[start : start + file.size], file.is_program))
        start += file.size
    return Reading(listing, files, asked_at[0])


def can_be_read(member: Member, rules: HandInRules) -> bool:
    """Say whether the program that reads folders runs in this member's name just now. It is shown none of theirs."""
    try:
        cluster, login = account_of(member)
        command = _command("/dev/null", rules, with_bytes=True)
        _parse(connections.shell(cluster).run(command, as_user=login, timeout=SECONDS), rules, with_bytes=True)
    except SchedulerError:
        return False
    return True


def _command(folder: str, rules: HandInRules, *, with_bytes: bool) -> str:
    question = json.dumps([folder, rules.wanted, rules.required, with_bytes])
    arguments = shlex.join([Path(handed_files.__file__).read_text(), question])
    return f"LC_ALL=C.UTF-8 PATH=/usr/bin:/bin:$PATH command python3 -IS -c {arguments}"


def _parse(result: Result, rules: HandInRules, *, with_bytes: bool) -> tuple[Listing, bytes]:
    if result.status:
        cause = "".join(filter(str.isprintable, result.stderr.strip().rpartition("\n")[2][-200:]))
        raise Unavailable(_("The folder could not be read: %s") % cause)
    head, _newline, body = result.stdout.partition(b"\n")
    odd = Unavailable(_("The login node's answer makes no sense. Something in ~/.bashrc may be in the way."))
    try:
        listing = Listing.model_validate_json(head)
    except ValidationError:
        raise odd from None
    sizes = {file.path: file.size for file in listing.files}
    is_allowed = len(handed_files.choose(sizes, rules.wanted, rules.required).files) == len(listing.files)
    if not is_allowed or len(body) != listing.size * with_bytes:
        raise odd
    return listing, body
