"""This module links people to the Unix accounts of an adopted cluster, and so gives them access with no request."""

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, identities, people
from accounts.models import Adoption, Resident, User
from accounts.provisioning import ownership, schedule_provisioning
from clusters import connections
from clusters.site import Cluster
from core.worker_calls import WorkerCall
from schedulers.errors import Refused
from schedulers.shell.logins import LOGIN_SECONDS

SIGN_IN_GROUP = "sign-in group "


def adopted_clusters() -> list[Cluster]:
    names = set(Adoption.objects.values_list("cluster", flat=True))
    return [cluster for cluster in settings.SITE.clusters if cluster.name in names]


def unlinked() -> QuerySet[User]:
    return User.objects.filter(is_active=True, cluster_username="", claimed_username="")


def link_known(users: QuerySet[User], cluster: Cluster) -> None:
    """Link those whose sign-in says who they are. An account with an admin's rights is linked only by proof.

    So is one that is in doubt, unless the site's list names its holder.
    """
    found = identities.of(users, cluster)
    privileged = Resident.objects.filter(is_privileged=True).values("username")  # A link holds on every cluster.
    ordinary = Resident.objects.admitted().filter(cluster=cluster.name).exclude(username__in=privileged)
    beyond_doubt = ordinary.exclude(username__in=Resident.objects.exclude(doubt="").values("username"))
    for user_id, identity in found.items():
        linkable = ordinary if identity.is_listed else beyond_doubt
        user = User.objects.exclude(unlinked_username=identity.username).filter(pk=user_id).first()
        if user and (resident := linkable.filter(username=identity.username).first()):
            _link(user, resident, identity.evidence)


def admit(user: User) -> None:
    """Act on a sign-in: link the person, and have the cluster read again if their sign-in groups have changed."""
    alone = User.objects.filter(pk=user.pk)
    for cluster in adopted_clusters():
        link_known(unlinked() & alone, cluster)
        user.refresh_from_db(fields=["cluster_username", "account_existed", "name"])
        if cluster.adoption_rules.sign_in_groups:
            groups = identities.sign_in_groups(alone, cluster).get(user.pk, set())
            resident = Resident.objects.filter(cluster=cluster.name, username=user.cluster_username).first()
            known = {reason for reason in resident.reasons if reason.startswith(SIGN_IN_GROUP)} if resident else set()
            if known != {SIGN_IN_GROUP + group for group in groups}:
                Adoption.objects.filter(cluster=cluster.name).update(due_at=timezone.now())


def link_by_proof(user: User, username: str) -> None:
    """Link the person to the account in which they have run their proof command, or raise ValidationError."""
    if user.cluster_username:
        raise ValidationError(_("You have the account %s already.") % user.cluster_username)
    for resident in Resident.objects.admitted().filter(
        username=username, cluster__in=[c.name for c in adopted_clusters()]
    ):
        if proof_on_worker(resident.cluster, username, user.pk):
            if not _link(user, resident, "which they proved to be theirs"):
                raise ValidationError(_("The account %s is linked to another sign-in. Ask an admin.") % username)
            return
    # One answer serves for every cause, so that a stranger learns no usernames here.
    message = _(
        "The portal found no proof for %s. Check the name, and run the command in that account. "
        "If both are right, the account has no access to the cluster: ask an admin."
    )
    raise ValidationError(message % username)


def _has_proof(cluster_name: str, username: str, user_id: int) -> bool:
    cluster = connections.cluster_named(cluster_name)
    try:
        ownership.check_proof(User.objects.get(pk=user_id), cluster, username)
    except Refused:
        return False
    return True


proof_on_worker = WorkerCall(_has_proof, wait_seconds=LOGIN_SECONDS + 10)


def _link(user: User, resident: Resident, evidence: str) -> bool:
    """Return False if the person has an account by now, or the account has a person."""
    try:
        with transaction.atomic():
            user = people.locked(user)
            if user.cluster_username:
                return False
            user.cluster_username, user.account_existed, user.claimed_username = resident.username, True, ""
            user.name = user.name or resident.name
            if user.unlinked_username == resident.username:
                user.unlinked_username = ""
            user.save()
            audit.record("account.linked", None, user, f"{resident.username}, {evidence}")
            schedule_provisioning(user)
    except IntegrityError:
        return False
    return True
