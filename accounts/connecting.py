"""The connect page and the welcome mail show these directions for reaching a cluster with ssh."""

from dataclasses import dataclass

from accounts import key_formats, people
from accounts.models import User
from clusters.site import Cluster


@dataclass(frozen=True)
class Directions:
    cluster: Cluster
    username: str
    command: str = ""
    config: str = ""
    fingerprints: tuple[tuple[str, str], ...] = ()


def directions(user: User, cluster: Cluster) -> Directions:
    username, ssh = people.login_name(user, cluster), cluster.ssh
    if ssh is None:
        return Directions(cluster, username)
    host = ssh.public_host or ssh.host
    config = [f"Host {cluster.name}", f"HostName {host}", f"User {username}", *[f"Port {ssh.port}"] * (ssh.port != 22)]
    return Directions(
        cluster,
        username,
        command=f"ssh {f'-p {ssh.port} ' if ssh.port != 22 else ''}{username}@{host}",
        config="\n    ".join(config),
        fingerprints=tuple(
            (key_formats.KINDS.get(key.split()[0], key.split()[0]), key_formats.fingerprint(key))
            for key in ssh.host_keys
        ),
    )
