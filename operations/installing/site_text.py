"""This module drafts a first site file, with comments where the admin knows more than the cluster does."""

import json
import re

from clusters.gpus import UNTYPED
from clusters.site.people import SLURM_NAME
from operations.installing.answers import Answers
from operations.installing.discovery import Discovery
from schedulers import mig


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # Its strings, numbers and lists are TOML's too.


def _gpu_size_lines(kind: str) -> list[str]:
    """Return the lines on a GPU type's size. A share is written only where the type's name settles it."""
    possible = mig.possible_shares(kind)
    if not kind:
        return ["# memory_gb = 24", "# If these are MIG slices, give share: the part of a card that each one is."]
    if possible == [1]:
        return ["# memory_gb = 24"]
    if len(possible) == 1:
        return [f'share = "{possible[0]}"  # Of a card.']
    return [
        "# Which part of a card this is depends on the card. Name the card in title, or give share as a fraction.",
        "# Until then its GPU hours are estimates, and the pages and the doctor say so.",
    ]


def _provisioning_lines(cluster: Discovery, link_line: str, spaces_root: str) -> list[str]:
    has_account = cluster.own_account and re.match(SLURM_NAME, cluster.own_account)
    return [
        "",
        "[clusters.provisioning]",
        '# "link" gives access to Unix accounts that exist. "helper" and "ldap" make them: see docs/accounts.md.',
        'accounts = "link"',
        link_line,
        "# The Slurm account in which approved people are put, with their limits.",
        f"slurm_account = {_toml(cluster.own_account)}" if has_account else '# slurm_account = "users"',
        "# Courses, projects and teams get their folders here. Every node must mount it: see docs/spaces.md.",
        f"spaces_root = {_toml(spaces_root)}" if spaces_root else '# spaces_root = "/srv/spaces"',
    ]


def site_text(answers: Answers, cluster: Discovery) -> str:
    name = re.sub(r"[^A-Za-z0-9._-]", "-", cluster.config.get("ClusterName", "")).lstrip("._-")[:64] or "cluster"
    login_lines = ['ca_key_file = "../keys/user_ca"']
    if answers.sudo_group:
        login_lines = [f"sudo_user = {_toml(answers.poll_user)}", 'sudo_key_file = "sudo_key"']
    domain = answers.link_domain or answers.domain.removeprefix("*.") or "example.edu"
    link_line = f"{'' if answers.link_domain else '# '}link_domain = {_toml(domain)}"
    lines = [
        "# docs/site-file.md describes each key. Partitions, limits and accounts are read from Slurm.",
        'name = "GPU Portal"',
        "",
        "[sign_in]",
        f"allowed_domains = {_toml(list(filter(None, dict.fromkeys([answers.domain, answers.link_domain]))))}",
        "",
        "[[clusters]]",
        f"name = {_toml(name)}",
        f"poll_user = {_toml(answers.poll_user)}",
        "",
        "[clusters.ssh]",
        f"host = {_toml(cluster.endpoint.host)}",
        f"port = {cluster.endpoint.port}",
        f"host_keys = {_toml(list(dict.fromkeys(cluster.endpoint.host_keys)))}",
        *login_lines,
        "",
        "[clusters.adoption]",
        "# Whoever has an association, or is in one of these Unix groups, needs no request: see docs/adopting.md.",
        f"groups = {_toml([group] if (group := answers.group or answers.sudo_group) else [])}",
        *["associations = false  # sudo lets the portal act only for its group."] * bool(answers.sudo_group),
        "# If NAME@DOMAIN is always the holder of the account NAME, say so. Else each person proves it with a command.",
        link_line,
        *(_provisioning_lines(cluster, link_line, answers.spaces_root) if answers.with_helper else ()),
    ]
    for kind, count in cluster.gpus.items():
        lines += ["", f"[clusters.gpus.{_toml(kind or UNTYPED)}]  # Slurm has {count}.", '# title = "As users know it"']
        lines += _gpu_size_lines(kind)
    return "\n".join([*lines, ""])
