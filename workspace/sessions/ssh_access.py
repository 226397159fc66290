"""Describe what a person needs to reach their SSH session from their own computer."""

from dataclasses import dataclass
from urllib.parse import quote

from accounts import connecting, key_formats
from clusters import logins
from clusters.site import PersonalCluster
from schedulers.slurm.render import AGENT
from workspace.sessions import agent_client
from workspace.sessions.models import Session


@dataclass(frozen=True)
class Directions:
    alias: str  # This is the same for every allocation on the cluster.
    config: str
    lasting_config: str  # This finds the newest allocation by itself. It is empty where there is no login node.
    fingerprint: str
    vscode_url: str


def directions(session: Session) -> Directions | None:
    target = agent_client.target_of(session) if session.state == "ready" else None
    if target is None or not (session.job and target.report.ssh_port and target.report.host_key):
        return None
    cluster, alias = target.cluster, f"{target.cluster.name}-gpu"
    common = [f"Host {alias}", f"User {session.login}", f"HostKeyAlias {alias}"]
    login_block = connecting.directions(session.owner, cluster).config
    jump = cluster.target if isinstance(cluster, PersonalCluster) else cluster.name
    fixed = [*common, f"HostName {target.address}", f"Port {target.report.ssh_port}", f"ProxyJump {jump}"]
    lasting = [*common, f"ProxyCommand ssh -T {f'ssh://{jump}' if ':' in jump else jump} '{AGENT} jump'"]
    if cluster.transport == "local":  # ssh's own default user is the one who runs the trial.
        fixed, lasting = [common[0], common[2], "HostName 127.0.0.1", f"Port {target.report.ssh_port}"], []
    folder = session.job.statuses[0].folder if session.job.statuses else logins.known(cluster, session.login).home

    def config(lines: list[str]) -> str:
        return "\n\n".join(filter(None, [login_block, "\n    ".join(lines)])) if lines else ""

    return Directions(
        alias,
        config(fixed),
        config(lasting),
        key_formats.fingerprint(target.report.host_key),
        f"vscode://vscode-remote/ssh-remote+{alias}{quote(folder)}",
    )
