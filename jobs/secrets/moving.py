"""Moves a token that was typed into a script to a secret, when its owner clicks or else as the job is submitted."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts.models import User
from clusters import snapshots
from clusters.site import Cluster
from core import masking
from jobs.checks.problem import NOTE, WARNING, Fix, Problem
from jobs.secrets import rewriting, scripts, storing
from jobs.secrets.rewriting import Found
from schedulers.errors import Refused, SchedulerError
from schedulers.slurm.render import secret_line, secrets_in


@dataclass(frozen=True, repr=False)
class Move:
    """This is a script that reads its tokens from secrets, which may have yet to be stored."""

    script: str
    values: Mapping[str, str] = field(default_factory=dict)  # Their keys are the names of the secrets.

    @property
    def notice(self) -> str:
        message = ngettext(
            "The portal moved a token to your secret %s, and the job reads it from there.",
            "The portal moved tokens to your secrets %s, and the job reads them from there.",
            len(self.values),
        )
        return message % ", ".join(self.values) if self.values else ""


def check(user: User, cluster: Cluster, text: str) -> Iterator[Problem]:
    for name, message in storing.missing(user, cluster, secrets_in(text)).items():
        yield Problem("no-secret", WARNING, _line_at(text, text.index(secret_line(name))), message, None, name)
    if masking.MASK in text:
        message = _("A token stood where it says %s, and was left out. Use one of your secrets in its place.")
        needed = scripts.LEFT_OUT_OF_CODE.search(text)
        line = _line_at(text, needed.start() if needed else text.index(masking.MASK))
        yield Problem("token-left-out", WARNING if needed else NOTE, line, message % masking.MASK)
    tokens = _tokens(user, cluster, text)
    for token in tokens:
        name, fix = token.name if storing.is_name(token.name) else token.usual_name, None
        if not storing.is_name(name) or [other.name for other in tokens].count(token.name) > 1:
            name = token.typed_name
        if token.places:
            is_replaced = name != token.typed_name and name in storing.stored_names(user, cluster)
            label = _("Replace my secret %s with it") if is_replaced else _("Move it to the secret %s")
            fix = Fix(label % name, partial(_move_on_click, user, cluster, text, token, name))
        message = _("When you submit, the portal moves it to a secret, so that it is not stored with the job.")
        yield token.problem(message, fix, name)


def warns_of_storing(problems: Iterable[Problem]) -> bool:
    """Return whether one of these says that a token would be stored with the job."""
    return any(problem.code == rewriting.CODE and problem.holds_back for problem in problems)


def plan(user: User, cluster: Cluster, text: str, *, allow_unmovable: bool, typed: str | None = None) -> Move:
    """Work out a batch script that does the same with no token in it, or raise Refused. This stores nothing.

    `typed` is what the person wrote, if the site wrote the rest. Only its tokens count then.
    """
    tokens = [token for token in _tokens(user, cluster, text) if typed is None or token.value in typed]
    for token in (token for token in tokens if token.obstacle and not allow_unmovable):
        message = _("Line %(line)d seems to hold a token (%(name)s), which others could read if it were stored.")
        raise Refused(f"{message % {'line': token.line, 'name': token.name}} {token.advice}", field=scripts.TOKEN)
    if not (names := {token: token.typed_name for token in tokens if not token.obstacle}):
        return Move(text)
    script = scripts.with_secrets(rewriting.with_variables(text, names), names.values())
    return Move(script, {name: token.value for token, name in names.items()})


def store(user: User, cluster: Cluster, move: Move) -> None:
    """Store those of its secrets that are new, or raise Refused. One that has the name has the value too."""
    if move.values.keys() & storing.stored_names(user, cluster) and not snapshots.state(cluster).error:
        with suppress(SchedulerError):  # Its file may have been deleted on the cluster. In doubt, it is still there.
            storing.refresh(user, cluster)
    for name in sorted(move.values.keys() - storing.stored_names(user, cluster)):
        try:
            storing.store(user, cluster, name, move.values[name])
        except (SchedulerError, ValidationError) as error:
            cause = error.messages[0] if isinstance(error, ValidationError) else error
            message = _("This seems to hold a token, which could not be moved to a secret.")
            advice = _("Submit it again later, since others could read a token that is stored with the job.")
            raise Refused(f"{message} {cause} {advice}", field=scripts.TOKEN) from error


def _tokens(user: User, cluster: Cluster, text: str) -> list[Found]:
    """Return the script's tokens, with an obstacle for those that this person has no room for."""
    if not (tokens := rewriting.find(text)):
        return []
    stored = storing.stored_names(user, cluster)
    new = {token.typed_name for token in tokens if not token.obstacle} - stored
    if len(stored) + len(new) <= storing.MAX_SECRETS:
        return tokens
    full = _("The portal cannot move it, because you can have only %d secrets. Delete one first.") % storing.MAX_SECRETS
    return [replace(token, obstacle=full) if token.typed_name in new else token for token in tokens]


def _move_on_click(user: User, cluster: Cluster, text: str, token: Found, name: str) -> str:
    moved = rewriting.without_needless_lines(rewriting.with_variables(text, {token: name}), name)
    try:
        storing.store(user, cluster, name, token.value)
    except ValidationError as error:
        raise Refused(error.messages[0]) from error
    return scripts.with_secrets(moved, [name])


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
