"""These probes look for what only the site can mend on its login nodes, and give the lines to add."""

import re
import socket
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

from accounts import key_formats
from accounts.helper import homes, records
from accounts.provisioning import helper_client
from clusters import connections
from clusters.site import Cluster
from operations.findings import CheckWarning, Fault, Finding, find, suggest_fix, with_lines
from schedulers.errors import SchedulerError
from schedulers.shell import software
from schedulers.shell.connect import UnknownHostKey, addresses
from schedulers.shell.second_factor import SecondFactorNeeded
from schedulers.shell.ssh import SshShell

SIGN_INS = 4  # A load balancer does not say how many nodes it has, so it is tried this often.


def sign_in_fix(cluster: Cluster, error: SchedulerError) -> str:
    """Return the fix for a second factor or an unknown host key, and nothing for another error."""
    if isinstance(error, SecondFactorNeeded):
        return _second_factor_fix(cluster, error)
    return _host_key_fix({error.key}) if isinstance(error, UnknownHostKey) and cluster.ssh else ""


def _second_factor_fix(cluster: Cluster, error: SecondFactorNeeded) -> str:
    ssh = cluster.ssh
    if ssh is None:
        return "Run the command in a terminal, and answer there."
    advice = "Ask for it at the portal's sign-in instead. End sshd_config with these lines, and reload sshd:"
    if ssh.sudo_user:
        match = [f"Match Address {error.own_address} User {ssh.sudo_user}"]
    else:  # Users' own keys must not get past the second factor from the portal's machine.
        match = [f"Match Address {error.own_address}", "    AuthorizedKeysFile none", "    AuthorizedKeysCommand none"]
    return with_lines(advice, *match, "    AuthenticationMethods publickey")


def _host_key_fix(keys: set[str]) -> str:
    advice = "Compare with `ssh-keygen -lf` of each node's key in /etc/ssh. If it is theirs, add to ssh.host_keys:"
    return with_lines(advice, *(f'"{key}",  # {key_formats.fingerprint(key)}' for key in sorted(keys)))


def slurm_path_fix(cluster: Cluster) -> str:
    with suggest_fix("See whether the login node is overloaded, and try again.", SchedulerError):
        listing = connections.shell(cluster).run(software.LIST_MODULES, as_user=cluster.poll_user, login=True).text
    if found := [name for name in software.module_names(listing) if re.search(r"(^|/)slurm", name, re.IGNORECASE)]:
        advice = "Slurm is in a module that logins do not load. On every node, put in /etc/profile.d/zz-slurm.sh:"
        return with_lines(advice, f"module load {found[-1]}")
    return f"Put Slurm's commands on the PATH of a login shell, for {cluster.poll_user} and all users."


def nodes_behind_the_name(cluster: Cluster) -> str:
    endpoint, names, unknown_keys = connections.endpoint(cluster), set(), set()
    credential = partial(connections.credential, cluster, connections.sign)
    assert cluster.ssh
    with suggest_fix("One of the nodes behind ssh.host does not let the portal in.", SchedulerError, socket.gaierror):
        hosts = addresses(endpoint)
        for host in islice(cycle(hosts), max(len(hosts), SIGN_INS)):
            shell = SshShell(replace(endpoint, host=host), credential, sudo_from=cluster.ssh.sudo_user, min_uid=1)
            with closing(shell):
                try:
                    names.add(shell.run("uname -n", as_user=cluster.poll_user).text.strip())
                except UnknownHostKey as error:
                    unknown_keys.add(error.key)
    if unknown_keys:
        text = f"{endpoint.host} also leads to a node whose host key is not on record, so some sign-ins will fail."
        raise Fault(text, _host_key_fix(unknown_keys))
    has_helper = cluster.provisioning and cluster.provisioning.helper
    if len(names) > 1 and not endpoint.has_several_nodes and (has_helper or cluster.interactive.login_shell):
        text = f"{' and '.join(sorted(names))} have one host key, so the portal cannot keep to one of them."
        advice = f"The helper's records in {records.FOLDER}, and login shells, need that. In [clusters.ssh]:"
        raise CheckWarning(text, with_lines(advice, f'host = "{min(names)}"', f'public_host = "{endpoint.host}"'))
    return f"reached {', '.join(sorted(names))}"


def provisioning_findings(cluster: Cluster) -> Iterator[Finding]:
    config = cluster.provisioning
    assert config
    if config.accounts != "link":
        yield find(f"{cluster.name}: new homes", partial(new_homes, cluster))
    if config.ldap:
        yield find(f"{cluster.name}: suspension", partial(suspension, cluster))


def new_homes(cluster: Cluster) -> str:
    found = _site_settings(cluster)
    if not found["is_mounted"]:
        fix = "Mount it, or correct home_root in [clusters.provisioning.ldap], or HOME in /etc/default/useradd."
        raise Fault(f"The login node has no folder {found['home_root']}.", fix)
    if not found["can_make_homes"]:
        advice = f"Have the file server make them. Put its name and its path in {homes.HOOK}, with mode 755:"
        command = 'exec ssh FILE_SERVER install -d -m 700 -o "$2" -g "$3" "EXPORTED_FOLDER/$1"'
        text = f"{found['home_root']} refuses root, as NFS does by default, so the helper cannot make a home."
        raise Fault(text, with_lines(advice, "#!/bin/sh", command))
    return f"the helper can make them in {found['home_root']}"


def suspension(cluster: Cluster) -> str:
    for section, now in _site_settings(cluster)["sssd"].items():
        provider = now["access_provider"] or "permit"
        # In the ldap provider, SSSD's default order is filter.
        order = re.findall(r"\w+", now["ldap_access_order"] or "filter") if provider == "ldap" else []
        if "expire" in order and now["ldap_account_expire_policy"] == now["ldap_pwd_policy"] == "shadow":
            continue
        advice = f"On every node, set these under [{section}] in /etc/sssd/sssd.conf, and restart sssd:"
        if provider not in ("permit", "ldap"):
            advice = f"First write the rule of access_provider = {provider} as an ldap_access_filter. {advice}"
            order = ["filter"]
        wanted = ["access_provider = ldap", f"ldap_access_order = {', '.join(dict.fromkeys([*order, 'expire']))}"]
        wanted += ["ldap_account_expire_policy = shadow", "ldap_pwd_policy = shadow"]
        raise Fault("SSSD ignores shadowExpire, so a suspended person can still sign in.", with_lines(advice, *wanted))
    return "no SSSD domain ignores shadowExpire"


def _site_settings(cluster: Cluster) -> dict[str, Any]:
    assert cluster.provisioning
    ldap = cluster.provisioning.ldap
    with suggest_fix("Install this release's helper, from `gpu-portal helper FILE`.", SchedulerError):
        return helper_client.call(cluster, "site-settings", home_root=ldap.home_root if ldap else "")
