"""A person proves that a Unix account is theirs by writing their mark into a file in its home folder."""

from django.conf import settings

from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from schedulers.errors import Refused

_FILE = "~/.gpu-portal-link"


def proof_command(user: User) -> str:
    return f"echo {_proof(user)} > {_FILE}"


def check_proof(user: User, cluster: Cluster) -> None:
    """The file must be the account's own, since others may be able to write in its home. It is used up."""
    name = user.claimed_username
    place = next((each for each in (cluster, *settings.SITE.clusters) if each.supports.login_node), None)
    if place is None:
        raise Refused(f"There is no login node on which to prove that {name} is this person's.")
    command = f"[[ -f {_FILE} && -O {_FILE} && ! -L {_FILE} ]] && grep -qxF {_proof(user)} {_FILE} && rm -f {_FILE}"
    if connections.shell(place).run(command, as_user=name).status:
        raise Refused(f"The command that proves the link has yet to be run as {name} on {place.label}.")


def _proof(user: User) -> str:
    return f"give-this-account-to-portal-user-{user.mark.hex}"
