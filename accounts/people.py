"""These functions say who may use which cluster, and under which name."""

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import QuerySet

from accounts import addresses, audit
from accounts.models import Account, Grant, Resident, Role, User
from clusters.privacy import Viewer
from clusters.site import Cluster, PersonalCluster
from schedulers.shell.ssh import USERNAME


def clusters_for(user: User) -> list[Cluster]:
    if user.open_clusters is not None:
        return user.open_clusters
    if not (user.is_active and user.own_username):
        return []
    if user.standing_access:
        return list(settings.SITE.clusters)
    granted = Grant.objects.active().filter(user=user).values("cluster")
    ready = Account.objects.filter(user=user, is_ready=True, cluster__in=granted).order_by()
    adopted = Resident.objects.held_by(user).order_by()
    names = set(ready.values_list("cluster", flat=True).union(adopted.values_list("cluster", flat=True)))
    return [cluster for cluster in settings.SITE.clusters if cluster.name in names]


def shell_clusters_for(user: User) -> list[Cluster]:
    return [cluster for cluster in clusters_for(user) if cluster.supports.login_node]


def cluster_for(user: User, name: str) -> Cluster | None:
    return next((cluster for cluster in clusters_for(user) if cluster.name == name), None)


def login_name(user: User, cluster: Cluster) -> str:
    return cluster.poll_user if isinstance(cluster, PersonalCluster) else user.own_username


def may_act_as(user: User, cluster_name: str, login: str) -> bool:
    """Return whether the user still holds the login that a job or a session began under. It may be unlinked."""
    cluster = cluster_for(user, cluster_name)
    return cluster is not None and login_name(user, cluster) == login


def as_viewer(user: User, cluster: Cluster) -> Viewer:
    return Viewer(cluster, login_name(user, cluster), user.is_admin)


def with_role(*roles: str) -> QuerySet[User]:
    return User.objects.filter(is_active=True, role__in=roles)


def locked(user: User) -> User:
    """Return the user as they are now, with their row locked until the transaction ends."""
    return User.objects.select_for_update(no_key=True).get(pk=user.pk)


@transaction.atomic
def rename(user: User, name: str) -> None:
    if name != user.name:
        audit.record("person.renamed", user, user, name)
        user.name = name
        user.save(update_fields=["name"])


@transaction.atomic
def operator_user(username: str, *, create: bool = False, admin: bool = False, email: str = "") -> User:
    """Find or create a user for a command on the server. A new one is linked to the Unix account of that name.

    The holder of an adopted account needs no `create`, and then gets no access but that account's.
    """
    user = named(username)
    if user is None:
        resident = Resident.objects.admitted().filter(username=username).first()
        if not (create or resident):
            raise ValidationError(f"There is no user {username!r}. Add --create to make one.")
        if not USERNAME.fullmatch(username):
            raise ValidationError(f"{username!r} is not a valid user name. Use letters, digits, and . _ - only.")
        if User.services.filter(cluster_username=username).exists():
            raise ValidationError(f"The portal itself runs jobs as {username!r}. Choose another name.")
        user = User(username=username, cluster_username=username, account_existed=True, standing_access=create)
        user.name = resident.name if resident else ""
        user.set_unusable_password()
        user.save()
        audit.record("person.created", None, user, f"By a command on the server{', with standing access' * create}.")
    if admin and not user.is_admin:
        audit.record("role.changed", None, user, f"{user.role} to admin, by a command on the server.")
        user.role = Role.ADMIN
    if email and email.lower() != user.email:
        _set_email(user, email.lower())
    user.save()
    return user


def named(name: str) -> User | None:
    users = User.objects.exclude(username__startswith="erased:")
    matches = (
        users.filter(username=name),
        users.filter(cluster_username=name),
        users.filter(emailaddress__email=name.lower(), emailaddress__verified=True),
    )
    return next((user for match in matches for user in match), None) if name else None


def _set_email(user: User, email: str) -> None:
    validate_email(email)
    if EmailAddress.objects.filter(email=email, verified=True).exclude(user=user).exists():
        raise ValidationError(f"{email} belongs to another user. Give the address in place of the user name.")
    addresses.take_from_others(email, user)
    addresses.record_change(user, email, by=None)
    EmailAddress.objects.filter(user=user).delete()
    EmailAddress.objects.create(user=user, email=email, verified=True, primary=True)
    user.email = email


def with_login(name: str) -> User | None:
    """Return the holder of a Unix name. An empty name, as the scheduler gives for an unknown user, finds nobody."""
    user = User.objects.filter(cluster_username=name).first() if name else None
    return user if user and user.own_username else None
