"""Who may use which cluster, and under which name."""

from django.conf import settings
from django.core.exceptions import ValidationError

from accounts.models import Role, User
from clusters.site import Cluster, PersonalCluster
from schedulers.shell.ssh import USERNAME


def clusters_for(user: User) -> list[Cluster]:
    return list(settings.SITE.clusters) if user.is_active and user.cluster_username else []


def cluster_for(user: User, name: str) -> Cluster | None:
    return next((cluster for cluster in clusters_for(user) if cluster.name == name), None)


def login_name(user: User, cluster: Cluster) -> str:
    return cluster.poll_user if isinstance(cluster, PersonalCluster) else user.cluster_username


def operator_user(username: str, *, create: bool = False, admin: bool = False, email: str = "") -> User:
    """For commands run on the server. A user made here is linked to the Unix account of the same name."""
    user = User.objects.filter(username=username).first() or User.objects.filter(cluster_username=username).first()
    if user is None or not username:
        if not create:
            raise ValidationError(f"There is no user {username!r}. Add --create to make one.")
        if not USERNAME.fullmatch(username):
            raise ValidationError(f"{username!r} is not a valid user name. Use letters, digits, and . _ - only.")
        user = User(username=username, cluster_username=username)
        user.set_unusable_password()
    user.role = Role.ADMIN if admin else user.role
    user.email = email or user.email
    user.save()
    return user
