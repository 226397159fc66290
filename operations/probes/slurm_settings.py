"""These checks judge Slurm's settings. Only the site can change those, so each fix gives the lines to write."""

from accounts.limits import enforcement
from clusters import gpus, history
from clusters.site import Cluster
from clusters.snapshots import Inventory
from operations.findings import CheckWarning, Fault, with_lines
from schedulers.slurm import cli_output
from schedulers.slurm.cli import SlurmCli, operator_commands
from schedulers.slurm.values import parse_minutes

SHORTEST_MIN_JOB_AGE = 60  # The queue is read every 12 seconds, and a few readings may fail.
_SLURMDBD = ["AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageHost=THE_HOST_OF_SLURMDBD"]


def no_accounting(config: dict[str, str], poll_user: str) -> Fault:
    if "jobs" in cli_output.private_data(config):
        text = f"PrivateData in slurm.conf hides other people's jobs from {poll_user}, and there is no accounting."
        return Fault(
            text, with_lines("Set up slurmdbd, which can make it an operator. Then put in slurm.conf:", *_SLURMDBD)
        )
    text = (
        "Slurm has no accounting. Jobs run, but history and GPU hours have only the jobs that the portal saw, "
        "and no limit holds for jobs from a shell."
    )
    return CheckWarning(
        text, with_lines("Set up slurmdbd, put these in slurm.conf, and restart slurmctld:", *_SLURMDBD)
    )


def require_sight(cluster: Cluster, slurm: SlurmCli, config: dict[str, str]) -> None:
    """Check that neither the controller nor slurmdbd keeps from the poller what it needs."""
    user, of_slurmdbd = cluster.poll_user, slurm.accounting_config()
    if slurm.is_exempt(of_slurmdbd):
        return
    modify, add = operator_commands(user, cluster.provisioning.slurm_account if cluster.provisioning else "")
    fix = with_lines("As root on the cluster, run:", modify if slurm.admin_level() else add)
    private = {"slurm.conf": cli_output.private_data(config), "slurmdbd.conf": cli_output.private_data(of_slurmdbd)}
    hidden = [
        f"PrivateData={word} in {file} hides {what} from {user}."
        for file, word, what in (
            ("slurm.conf", "jobs", "other people's jobs"),
            ("slurmdbd.conf", "jobs", "other people's past jobs"),
            ("slurmdbd.conf", "users", "people's accounts and limits"),
        )
        if word in private[file]
    ]
    if hidden:
        raise Fault(" ".join(hidden), fix)
    longest = of_slurmdbd.get("MaxQueryTimeRange", "UNLIMITED")
    if (minutes := parse_minutes(longest)) and minutes * 60 < history.WINDOW.total_seconds():
        text = f"MaxQueryTimeRange in slurmdbd.conf is {longest} for {user}, so history takes much longer to read."
        raise CheckWarning(text, fix)


def require_gpus_counted(inventory: Inventory) -> None:
    if not inventory.catalog.counts_gpus and any(node.gpus for node in inventory.nodes):
        text = (
            "AccountingStorageTRES lacks gres/gpu. Slurm cannot limit GPUs, and GPU hours have only the jobs that "
            "the portal saw in the queue."
        )
        raise CheckWarning(text, _in_slurm_conf([_tres_line(inventory)]))


def require_types_counted(cluster: Cluster, inventory: Inventory) -> None:
    """Warn where accounting cannot tell apart GPUs of different sizes, or leaves shards out."""
    catalog = inventory.catalog
    for node in inventory.nodes if catalog.has_accounting and catalog.counts_gpus else []:
        sizes = {
            gpus.describe(cluster, kind).counts_as for kind in node.gpus if kind.lower() not in catalog.counted_types
        }
        if len(sizes) > 1 or (node.shards and not catalog.counts_shards):
            text = (
                "Slurm's accounting does not record which kind of GPU each job had, so some GPU hours may be too low."
            )
            raise CheckWarning(text, _in_slurm_conf([_tres_line(inventory)]))


def ended_jobs(inventory: Inventory) -> str:
    catalog = inventory.catalog
    text = f"the queue lists them for {catalog.queue_memory_seconds} s"
    if catalog.has_accounting and catalog.counts_gpus and "jobs" not in catalog.hidden_from_poller:
        return f"{text}, and accounting after that"
    if catalog.queue_memory_seconds < SHORTEST_MIN_JOB_AGE:
        text = (
            f"MinJobAge is {catalog.queue_memory_seconds} s, so a short job can end unseen, and its GPU hours be lost."
        )
        raise CheckWarning(text, _in_slurm_conf(["MinJobAge=300"]))
    return text


def grants(cluster: Cluster, inventory: Inventory) -> str:
    catalog, gaps = inventory.catalog, enforcement.gaps(cluster, inventory)
    if not gaps:
        return "Slurm enforces them"
    fixes = ["The portal holds its own jobs to their grants. For jobs from a shell, see docs/cluster.md, Limits."]
    if catalog.has_accounting and cluster.provisioning and (account := cluster.provisioning.slurm_account):
        if catalog.enforces_limits is False:
            fixes.append("Slurm will refuse the jobs of anyone who has no association, so give everyone one first.")
            fixes.append(_in_slurm_conf(["AccountingStorageEnforce=associations,limits,qos"]))
        if not catalog.counts_gpus:
            fixes.append(_in_slurm_conf([_tres_line(inventory)]))
        commands = [
            f"sacctmgr -i modify qos {qos} set "
            + " ".join("MaxWall=-1" if name == "MaxWall" else f"{name}=gres/gpu=-1" for name in names)
            for qos, names in enforcement.overriding_qos(catalog, account).items()
        ]
        if commands:
            fixes.append(with_lines("Grant another QoS, or lift the limit for everyone who has this one:", *commands))
    raise CheckWarning(" ".join(gaps), "\n".join(fixes))


def _tres_line(inventory: Inventory) -> str:
    """Return the setting with all that it names now, and all that the nodes have."""
    kinds = sorted({f"gres/gpu:{kind}" for node in inventory.nodes for kind in node.gpus if kind})
    lacks_shards = not inventory.catalog.counts_shards and any(node.shards for node in inventory.nodes)
    names = [*inventory.catalog.counted_tres, "gres/gpu", *kinds, *["gres/shard"] * lacks_shards]
    return "AccountingStorageTRES=" + ",".join({name.lower(): name for name in names}.values())


def _in_slurm_conf(lines: list[str]) -> str:
    return with_lines("Put this in slurm.conf, in place of any such line, and restart slurmctld:", *lines)
