"""A person proves that a Unix account is theirs by writing their mark into a file in its home folder."""

from django.conf import settings

from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from schedulers.errors import Refused

_FILE = "~/.gpu-portal-link"


def proof_command(user: User) -> str:
    return f"echo {_proof(user)} > {_FILE}"


def check_proof(user: User, cluster: Cluster, name: str) -> None:
    """Check and delete the proof. It must be the account's own file, since others may write in its home."""
    login_cluster = next((other for other in (cluster, *settings.SITE.clusters) if other.supports.login_node), None)
    if login_cluster is None:
        raise Refused(f"There is no login node on which to prove that {name} is this person's.")
    command = f"[[ -f {_FILE} && -O {_FILE} && ! -L {_FILE} ]] && grep -qxF {_proof(user)} {_FILE} && rm -f {_FILE}"
    if connections.shell(login_cluster).run(command, as_user=name).status:
        raise Refused(f"The command that proves the link has yet to be run as {name} on {login_cluster.label}.")


def _proof(user: User) -> str:
    return f"give-this-account-to-portal-user-{user.mark.hex}"
