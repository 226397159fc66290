"""This module writes the folder of a campus's settings.

Only the folder's owner can enter it. What is inside is readable by all, so that a container or a unit, whatever its
user id, can read the parts that are mounted into it, and no others.
"""

import secrets
import tempfile
from pathlib import Path
from shlex import quote

from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from accounts.helper import space_folders
from accounts.helper_archive import pack
from clusters.site import loading
from operations.installing.answers import Answers
from operations.installing.discovery import Discovery
from operations.installing.site_text import site_text
from schedulers.slurm.cli import operator_commands

HELPER = "/usr/local/sbin/gpu-portal-helper"
_CA_FILE = "/etc/ssh/gpu_portal_ca.pub"
# sshd reads only one file of authorities and one of revoked keys. Where the site has the first, it holds for root too.
_TRUST_CA_SCRIPT = r"""echo {key} >{file}
file_of() {{ sshd -T -C "user=$1,host=portal,addr=127.0.0.1" | sed -n "s|^$2 /|/|p"; }}
trusted=$(file_of {user} trustedusercakeys)
if [ -z "$trusted" ]; then
  printf '\nMatch User *,!root\n  TrustedUserCAKeys {file}\n' >>/etc/ssh/sshd_config
elif [ "$trusted" != {file} ]; then
  revoked=$(file_of root revokedkeys)
  if [ -z "$revoked" ]; then
    printf '\n# Delete these lines before that file, or root loses every key.' >>/etc/ssh/sshd_config
    printf '\nMatch User root\n  RevokedKeys {file}\n' >>/etc/ssh/sshd_config
  elif [ "$revoked" != {file} ]; then
    echo 'sshd has RevokedKeys of its own, so the portal may be trusted for root. See gpu-portal doctor.' >&2
  fi
  printf '\n%s\n' {key} >>"$trusted"
fi
sshd -t
systemctl reload sshd || systemctl reload ssh"""


def write(folder: Path, answers: Answers, cluster: Discovery) -> str:
    """Write the folder whole or not at all, and return the commands that root must run on the login node."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(ser.Encoding.PEM, ser.PrivateFormat.OpenSSH, ser.NoEncryption())
    public = key.public_key().public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH).decode()
    lines = _root_commands(answers, cluster, f"{public} gpu-portal")
    files: dict[str, str | bytes] = {
        ".gitignore": "*\n",
        "portal.env": "".join(f"{name}={value}\n" for name, value in answers.variables.items()),
        "site/site.toml": site_text(answers, cluster),
        "site/sudo_key" if answers.sudo_group else "keys/user_ca": private,
        "login-node/setup.sh": f'#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n{lines}\n',
        **({"login-node/gpu-portal-helper": pack()} if answers.with_helper else {}),
        **{f"secrets/{name}": f"{value}\n" for name, value in _secrets(answers).items()},
    }
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "new")).mkdir(mode=0o700)
        for name in ("site", "keys", "secrets", "tls", "login-node"):
            (draft / name).mkdir()
            (draft / name).chmod(0o755)
        for name, content in files.items():
            (draft / name).write_bytes(content.encode() if isinstance(content, str) else content)
            (draft / name).chmod(0o644)
        loading.load(draft / "site/site.toml")
        draft.rename(folder)
    return lines


def _secrets(answers: Answers) -> dict[str, str]:
    database, broker = ("database", "broker") if answers.run_with == "compose" else ("127.0.0.1", "127.0.0.1")
    database_password, broker_password = secrets.token_hex(24), secrets.token_hex(24)
    return {
        "secret_key": secrets.token_urlsafe(50),
        "metrics_token": secrets.token_hex(24),
        "email_url": answers.email_url,
        "database_password": database_password,
        "database_url": f"postgresql://portal:{database_password}@{database}:5432/portal",
        "broker_config": f"requirepass {broker_password}",
        "broker_url": f"redis://:{broker_password}@{broker}:6379/0",
    }


def _root_commands(answers: Answers, cluster: Discovery, public_key: str) -> str:
    user = answers.poll_user
    is_new = user != cluster.admin
    lines = [f"getent passwd {user} || useradd --create-home --shell /bin/bash --password '*' {user}"] * is_new
    rules = [f"{user} ALL=(root) NOPASSWD: {HELPER}"] * answers.with_helper
    if answers.sudo_group:
        rules.append(f"{user} ALL=(%{answers.sudo_group}) NOPASSWD: /bin/bash")
        append_key = "umask 077; mkdir -p ~/.ssh; cat >>~/.ssh/authorized_keys"
        lines.append(f"printf '\\n%s\\n' {quote(public_key)} | runuser -u {user} -- sh -c {quote(append_key)}")
    else:
        lines.append(_TRUST_CA_SCRIPT.format(key=quote(public_key), file=_CA_FILE, user=user))
    lines += [f"install -m 755 gpu-portal-helper {HELPER}"] * answers.with_helper
    if root := answers.spaces_root.rstrip("/"):
        advice = f"{root} could not be set up. See gpu-portal doctor."
        lines.append(f"(umask 022; mkdir -p {root}/{space_folders.RECORDS}) || echo {quote(advice)} >&2")
    lines += [f"echo {quote(rule)} >>/etc/sudoers.d/gpu-portal" for rule in rules]
    lines += ["chmod 440 /etc/sudoers.d/gpu-portal"] * bool(rules)
    return "\n".join(lines)


def poll_user(answers: Answers, cluster: Discovery) -> str:
    """Return the account that reads the cluster.

    Where only an operator sees everything, a new one would be a change to Slurm. The admin's own account needs none,
    and gives the portal no more than its certificates do.
    """
    is_enough = cluster.needs_operator and cluster.is_operator and cluster.admin != "root"
    is_borrowed = is_enough and not (answers.sudo_group or answers.with_helper)
    return answers.poll_user or (cluster.admin if is_borrowed else "gpuportal")


def operator_command(answers: Answers, cluster: Discovery) -> str:
    """Return the command that lets the poller see past PrivateData, if it may need one."""
    if not cluster.needs_operator or (answers.poll_user == cluster.admin and cluster.is_operator):
        return ""
    return " || ".join(operator_commands(answers.poll_user, cluster.own_account))
