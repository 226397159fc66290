"""This module only reads a cluster, through the admin's own SSH set-up, which already knows the host's key."""

from contextlib import closing
from dataclasses import dataclass

from schedulers.errors import Refused
from schedulers.shell import openssh
from schedulers.shell.connect import Endpoint
from schedulers.shell.ssh import SshShell
from schedulers.slurm import cli_output
from schedulers.slurm.cli import SlurmCli
from schedulers.types import Catalog, Node


@dataclass(frozen=True)
class Discovery:
    endpoint: Endpoint
    config: dict[str, str]  # This is Slurm's configuration.
    nodes: list[Node]
    catalog: Catalog
    own_account: str  # This is the admin's default Slurm account, if Slurm has accounts.
    admin: str  # This is the admin's own login.
    is_operator: bool  # Slurm shows the admin everything.
    needs_operator: bool  # Slurm's PrivateData hides other people's jobs or associations from an ordinary account.

    @property
    def gpus(self) -> dict[str, int]:
        kinds = sorted({kind for node in self.nodes for kind in node.gpus})
        return {kind: sum(node.gpus.get(kind, 0) for node in self.nodes) for kind in kinds}

    @property
    def summary(self) -> str:
        gpus = ", ".join(f"{count} × {kind or 'untyped'}" for kind, count in self.gpus.items()) or "none"
        size = f"{len(self.nodes)} nodes in {len(self.catalog.partitions)} partitions"
        return f"Found Slurm {self.config.get('SLURM_VERSION', '')}, with {size}. GPUs: {gpus}."


def discover(target: str) -> Discovery:
    endpoint, credential = openssh.resolve(target)
    if endpoint.proxy_command:
        raise Refused(f"You reach {endpoint.host} through another host. Run init where the portal can reach it itself.")
    with closing(SshShell(endpoint, lambda _user: credential, service_user=credential.user)) as shell:
        slurm = SlurmCli(shell, poll_user=credential.user)
        config, catalog = slurm.config(), slurm.catalog()
        associations = catalog.associations or []
        defaults = [row.account for row in associations if row.user == credential.user and row.is_default]
        private = set(catalog.private)
        if catalog.has_accounting:
            private.update(cli_output.private_data(slurm.accounting_config()))
        return Discovery(
            endpoint=endpoint,
            config=config,
            nodes=slurm.nodes(),
            catalog=catalog,
            own_account=next((account for account in defaults if account != "root"), ""),
            admin=credential.user,
            is_operator=catalog.has_accounting and slurm.admin_level() in ("Operator", "Administrator"),
            needs_operator=catalog.has_accounting and not private.isdisjoint({"jobs", "users"}),
        )
