"""These probes check the links to one cluster, each after those that it rests on."""

import re
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from django.db import DatabaseError
from paramiko import AuthenticationException

from accounts.helper.space_folders import RECORDS
from accounts.provisioning import directory, helper_client, ownerless
from clusters import connections, gpus
from clusters.site import Cluster, PersonalCluster
from clusters.snapshots import Inventory
from operations.findings import CheckWarning, Fault, Finding, find, suggest_fix
from operations.probes import login_node, slurm_settings, spaces
from schedulers.errors import SchedulerError, Unavailable
from schedulers.shell import Result, keys
from schedulers.shell.connect import Credential, Endpoint, connect
from schedulers.shell.tunnels import NotListening
from schedulers.slurm import cli_output, prepare
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.rest_client import RestClient

OLDEST_SLURM = (22, 5)
CLOCK_WARNING_SECONDS = 15
_NETWORK_DISKS = re.compile("nfs|lustre|gpfs|ceph|fhgfs|beegfs|panfs|weka|cifs|smb|afs|gluster")
_PROBE_NAME = "doctorprobe"


class Probe:
    def __init__(self, cluster: Cluster, *, user: str = "", partition: str = "") -> None:
        self.cluster = cluster
        self._user = user
        self._partition = partition

    def findings(self) -> Iterator[Finding]:
        cluster, provisioning = self.cluster, self.cluster.provisioning
        is_slurm = cluster.supports.direct_use
        # A row has a name, a check, whether it applies, and whether the rest would only repeat its failure.
        for name, check, applies, is_vital in (
            ("certificate", self.certificate, is_slurm and cluster.ssh and cluster.ssh.ca_key_file, True),
            ("login node", self.login_node, is_slurm, True),
            ("login nodes", partial(login_node.nodes_behind_the_name, cluster), is_slurm and cluster.ssh, False),
            ("acting as a user", self.ordinary_user, is_slurm and self._user, True),
            ("root", self.root, is_slurm and cluster.ssh and cluster.ssh.ca_key_file, False),
            ("clock", self.clock, is_slurm, False),
            ("files", self.files, is_slurm, False),
            ("port forwarding", self.forwarding, is_slurm and not cluster.interactive.direct, False),
            ("Slurm version", self.version, is_slurm, True),
            ("accounting", self.accounting, is_slurm, False),
            ("shared home", self.shared_home, is_slurm, False),
            ("JWT", self.jwt, cluster.transport == "rest", False),
            ("scheduler", self.scheduler, True, False),
            ("provisioning", self.provisioning, is_slurm and provisioning and provisioning.helper, False),
        ):
            if applies:
                yield (finding := find(f"{cluster.name}: {name}", check))
                if is_vital and finding.level == "FAIL":
                    return
                if check == self.scheduler and finding.level == "ok":  # These judge its answer.
                    yield find(f"{cluster.name}: GPU shares", self.gpu_shares)
                    if is_slurm:
                        yield find(f"{cluster.name}: ended jobs", self.ended_jobs)
                    if is_slurm and provisioning:
                        yield find(f"{cluster.name}: grants", self.grants)
                if check == self.provisioning and finding.level == "ok":
                    yield find(f"{cluster.name}: owners of accounts", self.owners)
                    yield from login_node.provisioning_findings(cluster)
                    if cluster.spaces_root:
                        yield find(f"{cluster.name}: spaces", self.spaces)

    def certificate(self) -> str:
        fix = "Run the doctor where the worker runs. ssh.ca_key_file must be an SSH private key with no passphrase."
        with suggest_fix(fix, SchedulerError):
            keys.certified_key(lambda public_key: connections.sign(self.cluster, self.cluster.poll_user, public_key))
        return "the authority's key signs"

    def login_node(self) -> str:
        try:
            connections.shell(self.cluster).run("true", as_user=self.cluster.poll_user)
        except SchedulerError as error:
            fix = login_node.sign_in_fix(self.cluster, error)
            raise Fault(str(error), fix or self._sign_in_advice(str(error), self.cluster.poll_user)) from error
        return f"signed in as {self.cluster.poll_user}"

    def ordinary_user(self) -> str:
        try:
            connections.shell(self.cluster).run("true", as_user=self._user)
        except SchedulerError as error:
            fix = login_node.sign_in_fix(self.cluster, error)
            raise Fault(str(error), fix or self._sign_in_advice(str(error), self._user)) from error
        return f"ran a command as {self._user}"

    def root(self) -> str:
        """Ask sshd whether it admits root, since that may depend on who connects and from where. Run no command."""
        ssh = self.cluster.ssh
        assert ssh
        try:
            key = keys.certified_key(lambda public_key: connections.sign(self.cluster, "root", public_key))
            connect(Endpoint(ssh.host, ssh.port, tuple(ssh.host_keys)), Credential("root", key=key)).close()
        except Unavailable as error:
            if isinstance(error.__cause__, AuthenticationException):
                return "sshd refuses the portal's authority for root"
            raise CheckWarning(str(error), "See whether the login node is overloaded, and try again.") from error
        fix = "Exclude root in sshd_config, as docs/install.md says under The way into a cluster."
        raise CheckWarning("sshd lets the portal's authority sign in as root, so its key is worth root there.", fix)

    def _sign_in_advice(self, error: str, user: str) -> str:
        ssh = self.cluster.ssh
        if isinstance(self.cluster, PersonalCluster) or ssh is None:
            return "Make plain ssh to that host work with no password."
        if "system account" in error:
            return "Name an ordinary user, or lower ssh.min_uid."
        if "sudo" in error:
            return f"Add to sudoers there: {ssh.sudo_user} ALL=(%GROUP) NOPASSWD: /bin/bash, for a group of {user}'s."
        if "did not accept" in error and ssh.sudo_user:
            return f"Put the public half of ssh.sudo_key_file in {ssh.sudo_user}'s authorized_keys."
        if "did not accept" in error:
            trust = "add the authority's public key to sshd's TrustedUserCAKeys and reload sshd"
            return f"Make the account {user}, {trust}. The two clocks must agree within a minute."
        if "No shell" in error:
            return f"Give {user} a login shell, and install bash."
        return "Check ssh.host, ssh.port and the firewall, and that the key's file can be read."

    def clock(self) -> str:
        before = time.time()
        remote_time = self._run("date +%s", login=False).text.strip()
        if not remote_time.isdigit():
            raise Fault("date did not print the time.", "Install GNU coreutils on the login node.")
        skew = max(int(remote_time) - time.time(), before - int(remote_time) - 1, 0)
        if skew > CLOCK_WARNING_SECONDS:
            kind = Fault if skew > keys.CLOCK_SKEW_SECONDS else CheckWarning
            fix = "Run NTP on both. Certificates and tokens fail when the clocks are a minute apart."
            raise kind(f"The login node's clock is {skew:.0f} s from this machine's.", fix)
        return "it agrees with this machine's"

    def files(self) -> str:
        fix = "Give sshd a `Subsystem sftp` line, and the account a home folder."
        with (
            suggest_fix(fix, SchedulerError, OSError),
            connections.shell(self.cluster).disk(as_user=self._login) as disk,
        ):
            disk.stat(disk.home)
        return "SFTP works"

    def forwarding(self) -> str:
        port = self.cluster.ssh.port if self.cluster.ssh else 22
        try:
            with suppress(NotListening):  # sshd tried, which is all that is asked.
                connections.shell(self.cluster).connect("127.0.0.1", port, as_user=self._login).close()
        except SchedulerError as error:
            raise CheckWarning(
                str(error), "Sessions need it. Allow it in sshd_config, or set interactive.direct."
            ) from error
        return "allowed"

    def version(self) -> str:
        result = self._run("sinfo --version")
        found = re.search(r"(\d+)\.(\d+)\S*", result.text)
        if result.status or not found:
            fix = login_node.slurm_path_fix(self.cluster)
            raise Fault(f"sinfo did not run: {result.stderr or result.text}", fix)
        if (int(found[1]), int(found[2])) < OLDEST_SLURM:
            raise CheckWarning(f"Slurm {found[0]} is older than any that was tested.", "Upgrade it to 22.05 or later.")
        return f"Slurm {found[0]}"

    def accounting(self) -> str:
        result, user = self._run("timeout 20 sacct --allusers -nX -S now -o JobID"), self.cluster.poll_user
        is_disabled = "accounting storage is disabled" in result.stderr
        if result.status and not is_disabled:
            raise Fault(f"sacct failed: {result.stderr[-300:] or 'no answer'}", "Start slurmdbd, and read its log.")
        slurm = SlurmCli(connections.shell(self.cluster), poll_user=user)
        with suggest_fix("Start slurmctld, and read its log.", SchedulerError):
            config, nodes = slurm.config(), slurm.nodes()
        if is_disabled:
            raise slurm_settings.no_accounting(config, user)
        if not isinstance(self.cluster, PersonalCluster):
            with suggest_fix("Start slurmdbd, and read its log.", SchedulerError):
                slurm_settings.require_sight(self.cluster, slurm, config)
        slurm_settings.require_gpus_counted(Inventory(nodes, cli_output.settings_of(config)))
        return "sacct answers, and counts GPUs"

    def shared_home(self) -> str:
        if not self._user:
            kind = self._run("stat -f -c %T .", login=False).text.strip()
            if not _NETWORK_DISKS.search(kind):
                text = f"Homes are on {kind}, which the nodes see only if the login node exports it."
                raise CheckWarning(text, "To find out with a job, add --user NAME.")
            return f"it is on {kind}"
        partition = shlex.quote(f"--partition={self._partition}") if self._partition else ""
        job = f"srun --job-name=gpu-portal-doctor --time=1 --immediate=20 {partition}"
        look = """sh -c '[ -f "$0" ] && echo shared || echo apart' "$probe" """
        name = f".gpu-portal-doctor-{secrets.token_hex(4)}"
        result = self._run(f'probe=$PWD/{name}; : >"$probe" && {job} {look}; rm -f "$probe"', user=self._user)
        if "apart" in result.text.split():
            fix = "Mount the home folders on every node, at the same path. Logs and sessions need that."
            raise Fault(f"A job of {self._user}'s did not see a file in their home on the login node.", fix)
        if "shared" not in result.text.split():
            fix = "Name a user who may run jobs, and with --partition one that has a free core."
            if "No partition specified" in result.stderr:
                fix = "The cluster has no default partition. Add --partition NAME."
            raise CheckWarning(f"The job did not run: {result.stderr[-300:]}", fix)
        return "a job saw a file from the login node"

    def spaces(self) -> str:
        """Try their root and, with --user, whether a node sees it. `shared_home` reports a job that cannot run."""
        found, root = spaces.check(self.cluster), self.cluster.spaces_root
        partition = shlex.quote(f"--partition={self._partition}") if self._partition else ""
        look = f"sh -c '[ -d {root}/{RECORDS} ] || echo apart'"
        job = f"srun --job-name=gpu-portal-doctor --time=1 --immediate=20 {partition} {look}"
        if self._user and "apart" in self._run(job, user=self._user).text.split():
            raise Fault(f"A job did not see {root}.", "Mount it on every node, at the same path.")
        return found

    def jwt(self) -> str:
        rest = self.cluster.rest
        assert rest
        fix = "Check rest.url and rest.ca_file, and that rest.jwt_key_file is a copy of Slurm's jwt_hs256.key."
        with suggest_fix(fix, SchedulerError, OSError):
            client = RestClient(rest.url, rest.jwt_key_file, ca_file=rest.ca_file, version=rest.version)
            client.get("slurm", "partitions", user=self.cluster.poll_user)
        return f"slurmrestd accepts the token, on {client.version(self.cluster.poll_user)}"

    def scheduler(self) -> str:
        kind = self.cluster.transport
        fix = "Start slurmctld, and check this cluster's transport in the site file."
        if self.cluster.service:
            fix = f"Check the address, the credentials and the certificate in [clusters.{kind}], and their rights."
        with suggest_fix(fix, SchedulerError, OSError):
            backend = connections.backend(self.cluster)
            nodes = backend.nodes()
            if self.cluster.supports.accounts:
                return f"{len(nodes)} nodes in {len(backend.catalog().partitions)} partitions"
            return f"{kind.title()} answers, with {len(nodes)} nodes and {len(backend.queue())} jobs"

    def gpu_shares(self) -> str:
        inventory = self._inventory()
        types = [stock.type for stock in gpus.stock(self.cluster, inventory.nodes)]
        if unknown := [kind for kind in types if kind.share is None]:
            keys = " and ".join(f'[clusters.gpus."{kind.key}"]' for kind in unknown)
            fix = f'In {keys}, give share, such as "1/4", or name the card in title. Past hours are corrected too.'
            raise CheckWarning(" ".join(kind.caveat for kind in unknown), fix)
        if self.cluster.supports.direct_use:
            slurm_settings.require_types_counted(self.cluster, inventory)
        return ", ".join(f"{kind.key} counts as {kind.share}" for kind in types) or "the cluster has no GPUs"

    def grants(self) -> str:
        return slurm_settings.grants(self.cluster, self._inventory())

    def ended_jobs(self) -> str:
        return slurm_settings.ended_jobs(self._inventory())

    def _inventory(self) -> Inventory:
        with suggest_fix("See whether the scheduler is overloaded, and try again.", SchedulerError, OSError):
            backend = connections.backend(self.cluster)
            return Inventory(backend.nodes(), backend.catalog())

    def provisioning(self) -> str:
        config = self.cluster.provisioning
        assert config
        rule = f"{self.cluster.poll_user} ALL=(root) NOPASSWD: {config.helper}"
        with suggest_fix(f"Install the file from `gpu-portal helper FILE`, and add to sudoers: {rule}", SchedulerError):
            helper_client.call(self.cluster, "lookup", names=[_PROBE_NAME], ids=[], slurm=bool(config.slurm_account))
        if config.ldap is None:
            return "the helper answers"
        fix = "Check url, bind_dn and password_file in [clusters.provisioning.ldap]."
        with suggest_fix(fix, SchedulerError), directory.opened(config.ldap) as entries:
            entries.name_is_free(_PROBE_NAME)
        return "the helper and the directory answer"

    def owners(self) -> str:
        try:
            with suggest_fix("Install this release's helper, from `gpu-portal helper FILE`.", SchedulerError):
                names = ownerless.still_open(self.cluster)
        except DatabaseError as error:
            raise CheckWarning("They cannot be compared without the database.", "Mend the database first.") from error
        if names:
            text = f"The portal opened these accounts, and knows no owner, as after a restore: {', '.join(names)}."
            raise CheckWarning(text, "Close each with `gpu-portal reconcile --close ACCOUNT`. Its files stay.")
        return "each that the portal opened has one"

    @property
    def _login(self) -> str:
        return self._user or self.cluster.poll_user

    def _run(self, command: str, *, user: str = "", login: bool = True) -> Result:
        with suggest_fix("See whether the login node or Slurm is overloaded, and try again.", SchedulerError):
            return connections.shell(self.cluster).run(
                prepare.CLEAN_ENVIRONMENT + command, as_user=user or self.cluster.poll_user, login=login, timeout=60
            )
