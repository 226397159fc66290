"""Stores, lists and deletes secrets. A value goes to the cluster, and is kept nowhere else."""

import re
import shlex
from collections.abc import Collection

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, credentials, limits, people
from accounts.models import User
from clusters.site import Cluster
from jobs.models import Secret
from jobs.secrets import fingerprints, on_kubernetes
from jobs.secrets.rewriting import is_typed_name, may_hold
from schedulers.errors import Refused
from schedulers.slurm.render import SECRET_NAME, SECRETS

MAX_SECRETS = 50
MIN_LENGTH, MAX_LENGTH = 8, 4096
_TAKEN = re.compile(
    r"PATH|HOME|IFS|PWD|USER|LOGNAME|LANG|TERM|TMPDIR|ENV|E?UID|PPID|RANDOM|SECONDS|PORT|SOCKET|PRIVATE|TOKEN_FILE"
    r"|JUPYTER_TOKEN|(?:SHELL|BASH|SLURM|SBATCH|SRUN|PYTHON|CUDA_|LD_|SWEEP_)\w*"
)
# The folder is closed before anything is written, and that also masks what an ACL of the home folder would allow.
_ENTER = f"umask 077; mkdir -p {SECRETS} && chmod 700 {SECRETS} && cd {SECRETS} || exit"


def is_offered(cluster: Cluster) -> bool:
    return cluster.supports.login_node or cluster.supports.pods


def require_offered(cluster: Cluster) -> None:
    if not is_offered(cluster):
        raise Refused(_ray_reason(cluster), field="secrets")


def _ray_reason(cluster: Cluster) -> str:
    return (
        _("Secrets are not offered on %s, because every job on a Ray can read the others' variables.") % cluster.label
    )


def clusters_for(user: User) -> list[Cluster]:
    """Return the person's clusters: first those with a login node, and last those that have no secrets."""
    return sorted(people.clusters_for(user), key=lambda each: (not each.supports.login_node, not is_offered(each)))


def shared_namespace_reason() -> str:
    return _(
        "On Kubernetes, a job that is charged to a course or a project gets no secrets. Its members' jobs share one "
        "namespace, and Kubernetes does not keep secrets apart within a namespace."
    )


def why_not_storable(user: User, cluster: Cluster) -> str:
    """Return why the person can store no secret there, or nothing if they can."""
    if not is_offered(cluster):
        return _ray_reason(cluster)
    if cluster.supports.pods and "" not in limits.of(user, cluster).allowances:
        return f"{shared_namespace_reason()} " + _("To use secrets, ask for access of your own under My access.")
    return ""


def require_stored(user: User, cluster: Cluster, names: Collection[str]) -> None:
    for message in missing(user, cluster, names).values():
        raise Refused(message, field="secrets")


def missing(user: User, cluster: Cluster, names: Collection[str]) -> dict[str, str]:
    """Return a message for each of these secrets that the user has not stored there."""
    present = stored_names(user, cluster) if names else set()
    return {name: _how_to_get(name) % {"name": name, "cluster": cluster.label} for name in names if name not in present}


def _how_to_get(name: str) -> str:
    if not is_typed_name(name):
        return _(
            "You have no secret %(name)s on %(cluster)s. Store it on the Secrets page. "
            "To do without it, untick it in the form, or take it out of the script or the YAML."
        )
    return _(
        "You have no secret %(name)s on %(cluster)s. It stood for a token that was typed into a job. "
        "Untick it in the form, or delete the line that reads it in a script. "
        "Then type the token again in place of ${%(name)s}."
    )


def stored(user: User, cluster: Cluster | None = None) -> QuerySet[Secret]:
    own = user.secrets.filter(is_deleted=False)
    return own.filter(cluster=cluster.name) if cluster else own


def stored_names(user: User, cluster: Cluster) -> set[str]:
    return set(stored(user, cluster).values_list("name", flat=True))


def is_name(name: str) -> bool:
    return bool(re.fullmatch(SECRET_NAME, name)) and not _TAKEN.fullmatch(name)


def checked_name(name: str) -> str:
    """Return the name, or raise ValidationError. The error never repeats it, since it may be a misplaced value."""
    if _TAKEN.fullmatch(name):
        raise ValidationError(_("The shell, Python or Slurm uses a variable of that name. Choose another."))
    if not is_name(name):
        raise ValidationError(_("A secret's name has capitals, digits and _ only, as in HF_TOKEN."))
    return name


def checked_value(value: str) -> str:
    """Return a pasted value without the blanks, the quotes or the `export NAME=` that were copied with it."""
    value = value.strip(" \t\r\n\u00a0\u200b\ufeff")
    value = re.sub(r"^(?:export \w+|[A-Z]+_[A-Z0-9_]+)=(?=[^=])", "", value)
    value = value[1:-1] if value[:1] + value[-1:] in ('""', "''") else value
    if not re.fullmatch(r"[!-~]*", value):
        raise ValidationError(_("A secret is one word of plain letters, digits and signs. Copy it again."))
    if not MIN_LENGTH <= len(value) <= MAX_LENGTH:
        message = _("A secret has %(least)d to %(most)d characters. Copy it again.")
        raise ValidationError(message % {"least": MIN_LENGTH, "most": MAX_LENGTH})
    return value


def store(user: User, cluster: Cluster, name: str, value: str) -> Secret:
    """Store or replace a secret. Raise ValidationError or SchedulerError, and then an earlier value stays."""
    name, value = checked_name(name), checked_value(value)
    if reason := why_not_storable(user, cluster):
        raise Refused(reason, field="secrets")
    if not may_hold(name, value):
        raise ValidationError(_("The portal gave that name to a token that was typed into a job. Choose another."))
    if stored(user, cluster).exclude(name=name).count() >= MAX_SECRETS:
        raise ValidationError(_("You have %d secrets already. Delete one first.") % MAX_SECRETS)
    if cluster.supports.pods:
        on_kubernetes.put(user, cluster, name, value)
    else:
        command = f"""
            trap 'rm -f .new.$$' EXIT
            printf '%s\\n' {shlex.quote(fingerprints.of(value))} >>{fingerprints.FILE} &&
                printf '%s\\n' {shlex.quote(value)} >.new.$$ && mv -f .new.$$ {name}"""
        _run(user, cluster, command, _("The secret could not be stored. Your disk or quota may be full."))
    audit.record("secret.stored", user, user, f"{name} on {cluster.name}")
    changes = {"is_deleted": False, "changed_at": timezone.now()}
    return user.secrets.update_or_create(cluster=cluster.name, name=name, defaults=changes)[0]


def delete(user: User, cluster: Cluster, name: str) -> None:
    """Delete the value. Its fingerprint and its row stay, so that it is still masked in earlier jobs' logs."""
    if cluster.supports.pods:
        on_kubernetes.put(user, cluster, checked_name(name), "")
    else:
        _run(user, cluster, f"rm -f {checked_name(name)}", _("The secret could not be deleted."))
    if stored(user, cluster).filter(name=name).update(is_deleted=True, changed_at=timezone.now()):
        audit.record("secret.deleted", user, user, f"{name} on {cluster.name}")


def refresh(user: User, cluster: Cluster) -> None:
    """Make the list match the cluster. The two part after a restore, or if the user has changed the folder."""
    began = timezone.now()
    names = set(list(filter(is_name, _listed(user, cluster)))[:MAX_SECRETS])
    rows = user.secrets.filter(cluster=cluster.name)
    rows.filter(is_deleted=False, changed_at__lt=began).exclude(name__in=names).update(is_deleted=True)
    rows.filter(is_deleted=True, changed_at__lt=began, name__in=names).update(is_deleted=False)
    for name in names - set(rows.values_list("name", flat=True)):
        user.secrets.get_or_create(cluster=cluster.name, name=name)


def _listed(user: User, cluster: Cluster) -> list[str]:
    if cluster.supports.pods:
        return on_kubernetes.list_secrets(cluster.name, user.pk)
    command = f'for name in {SECRETS}/*; do [[ ! -f $name ]] || echo "${{name##*/}}"; done'
    return credentials.web_shell(cluster).run(command, as_user=people.login_name(user, cluster)).text.split("\n")


def _run(user: User, cluster: Cluster, command: str, failure: str) -> None:
    result = credentials.web_shell(cluster).run(f"{_ENTER}\n{command}", as_user=people.login_name(user, cluster))
    if result.status:  # Of the cluster's words only the cause is kept, since a traced shell would repeat the value.
        cause = re.search(r": ([A-Z][a-z -]{5,40})$", result.stderr)
        raise Refused(f"{failure} ({cause[1]})" if cause else failure)
