"""This module proposes Unix names. Only the cluster can say whether one is free."""

import re
from collections.abc import Iterator
from itertools import count

from anyascii import anyascii

MAX_LENGTH = 16
# Software makes accounts under these names, or they would let their holder pose as staff.
RESERVED = frozenset(
    """abuse adm admin administrator all ansible apache audio backup bin cdrom ceph chrony daemon dbus default disk
    docker everyone ftp games git gpuportal grafana guest halt help helpdesk hostmaster hpc http irc jenkins jupyter
    jupyterhub kmem ldap list lxd mail man messagebus munge mysql news nfsnobody nginx nobody nogroup none noreply nslcd
    ntp null nvidia operator polkitd portal postfix postgres postmaster prometheus proxy redis root rpc security shadow
    shutdown slurm slurmrestd ssh sshd sssd staff sudo support sync sys sysadmin syslog system tape test tty ubuntu user
    users uucp video webmaster wheel www""".split()  # noqa: SIM905
)


def candidates(name: str, email: str) -> Iterator[str]:
    """Yield names without end: an initial and the last name, then the same with 2, 3 and so on."""
    words = [word for word in map(_letters, given_name_first(name).split()) if word]
    stem = words[0][0] + words[-1] if len(words) > 1 else "".join(words)
    stem = (stem if len(stem) > 2 else "".join(words) or _letters(email.partition("@")[0]))[:MAX_LENGTH]
    if len(stem) < 3 or stem in RESERVED:
        stem = f"user{stem}"[:MAX_LENGTH]
    if stem not in RESERVED:
        yield stem
    for number in count(2):
        yield f"{stem[: MAX_LENGTH - len(str(number))]}{number}"


def plain_name(name: str) -> str:
    """Reduce a name to the ASCII that the passwd file and LDAP's gecos accept."""
    return " ".join(re.sub(r"[^A-Za-z0-9.'-]", " ", anyascii(name)).split())[:100]


def given_name_first(name: str) -> str:
    family, _comma, given = name.partition(",")
    return f"{given.strip()} {family.strip()}".strip()


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", anyascii("".join(filter(str.isalpha, text))).lower())
