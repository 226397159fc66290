"""This module tells the doctor about those settings of the login node that only root can see."""

from __future__ import annotations

import configparser
from pathlib import Path
from typing import Any

from . import homes, unix

_SSSD = Path("/etc/sssd")
# The same files may hold the directory's password, so nothing else of them is reported.
_ACCESS_KEYS = ("access_provider", "ldap_access_order", "ldap_account_expire_policy", "ldap_pwd_policy")


def report(request: dict[str, Any]) -> dict[str, Any]:
    parent = Path(request["home_root"] or unix.home_root())
    return {
        "home_root": str(parent),
        "is_mounted": parent.is_dir(),
        "can_make_homes": parent.is_dir() and (homes.HOOK.exists() or not homes.refuses_root(parent)),
        "sssd": _sssd_domains(),
    }


def _sssd_domains() -> dict[str, dict[str, str]]:
    """Return how each of SSSD's LDAP domains decides who may sign in, by its section's name."""
    config = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    for path in [_SSSD / "sssd.conf", *sorted(_SSSD.glob("conf.d/[!.]*.conf"))]:
        if path.exists():  # SSSD allows an indent, which Python would take for a value that goes on.
            config.read_string("\n".join(line.strip() for line in path.read_text(errors="replace").splitlines()))
    return {
        name: {key: section.get(key) or "" for key in _ACCESS_KEYS}
        for name, section in config.items()
        if name.startswith("domain/") and section.get("id_provider") == "ldap"
    }
