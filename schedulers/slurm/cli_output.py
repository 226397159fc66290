"""Parses the text that Slurm's commands print, with pure functions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from schedulers.slurm import records
from schedulers.slurm.gres import node_gpus, parse_tres
from schedulers.slurm.values import parse_minutes
from schedulers.types import Association, Catalog, JobStatus, Limits, Node, Partition, Reservation, from_epoch

# fmt: off
SQUEUE = (
    "JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "Name", "UserName", "Account", "Partition", "State", "Reason",
    "NodeList", "tres-alloc", "tres-per-node", "tres-per-job", "SubmitTime", "StartTime", "EndTime", "TimeLimit",
    "exit_code", "WorkDir", "Comment", "PriorityLong", "EligibleTime", "TimeUsed", "tres-per-task",
    "NumTasks", "OverSubscribe",
)
SACCT = (
    "JobIDRaw", "JobID", "JobName", "User", "Account", "Partition", "State", "NodeList", "AllocTRES", "ReqTRES",
    "Submit", "Start", "End", "Timelimit", "ExitCode", "WorkDir", "Comment", "SubmitLine", "Eligible", "Suspended",
)
SINFO = (
    "NodeList", "Partition", "StateComplete", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed", "Reason",
    "Available", "NodeAddr",
)
ASSOCIATIONS = (
    "User", "Account", "ParentName", "Partition", "QOS", "DefaultQOS", "MaxTRES", "GrpTRES", "MaxWall", "MaxSubmitJobs",
)
# fmt: on
QOS = ("Name", "MaxTRES", "MaxTRESPU", "GrpTRES", "GrpTRESMins", "MaxWall")
# Slurm adds the last two itself, wherever it counts GPUs.
_ALWAYS_COUNTED = "cpu,mem,energy,node,billing,fs/disk,vmem,pages,gres/gpumem,gres/gpuutil".split(",")  # noqa: SIM905
_BLANK = ("N/A", "(null)", "None assigned", "none")


def rows(text: str, columns: Sequence[str], separator: str) -> Iterator[dict[str, str]]:
    """Yield the rows. Every field ends in `separator`, so a name with a line break in it does not split its row."""
    fields = text.split(separator)
    for start in range(0, len(fields) - len(columns), len(columns)):
        row = dict(zip(columns, fields[start : start + len(columns)], strict=True))
        row[columns[0]] = row[columns[0]].strip()
        yield {name: "" if value in _BLANK and "Name" not in name else value for name, value in row.items()}


def queue(text: str, separator: str) -> list[JobStatus]:
    return [
        records.job_status(
            [row["State"]],
            tres=row["tres-alloc"],
            per_job=row["tres-per-job"] or records.for_each_task(row["tres-per-task"], _number(row["NumTasks"])),
            per_node=row["tres-per-node"],
            reason=row["Reason"],
            job_id=row["HetJobID"] or row["ArrayJobID"],
            record_id=row["JobID"],
            task=row["ArrayTaskID"],
            name=row["Name"],
            user=row["UserName"],
            account=row["Account"],
            partition=row["Partition"],
            nodes=row["NodeList"],
            time_limit_minutes=_minutes(row["TimeLimit"]),
            submitted_at=from_epoch(_number(row["SubmitTime"])),
            started_at=from_epoch(_number(row["StartTime"])),
            ended_at=from_epoch(_number(row["EndTime"])),
            folder=row["WorkDir"],
            comment=row["Comment"],
            priority=_number(row["PriorityLong"]),
            eligible_at=from_epoch(_number(row["EligibleTime"])),
            suspended_seconds=_paused_seconds(row),
            has_whole_nodes=row["OverSubscribe"] == "NO",
            **_exit(row["exit_code"]),
        )
        for row in rows(text, SQUEUE, separator)
    ]


def history(text: str, separator: str, *, ended: bool = False) -> list[JobStatus]:
    return [
        records.job_status(
            records.as_ended([row["State"].partition(" ")[0]], ended),  # "CANCELLED by 1000"
            tres=row["AllocTRES"] or row["ReqTRES"],
            reason="",
            job_id=re.split(r"[_+]", row["JobID"])[0],
            record_id=row["JobIDRaw"],
            task=row["JobID"].partition("_")[2].strip("[]"),
            name=row["JobName"],
            user=row["User"],
            account=row["Account"],
            partition=row["Partition"],
            nodes=row["NodeList"],
            time_limit_minutes=_minutes(row["Timelimit"]),
            submitted_at=from_epoch(_number(row["Submit"])),
            started_at=from_epoch(_number(row["Start"])),
            ended_at=from_epoch(_number(row["End"])),
            folder=row["WorkDir"],
            comment=row["Comment"] or row["SubmitLine"],  # Many sites store no comment; the command line holds it too.
            eligible_at=from_epoch(_number(row["Eligible"])),
            suspended_seconds=int(parse_seconds(row["Suspended"]) or 0),
            cancelled_by=row["State"].partition(" by ")[2],
            **_exit(row["ExitCode"]),
        )
        for row in rows(text, SACCT, separator)
    ]


def nodes(text: str, separator: str) -> list[Node]:
    found: dict[str, Node] = {}
    down = set()
    for row in rows(text, SINFO, separator):  # One row per node and partition.
        name = row["NodeList"]
        if name not in found:
            cpus_used, _idle, _other, cpus = map(int, row["CPUsState"].split("/"))
            words = row["StateComplete"].split("+")
            if words[0] == "allocated" and "drain" in words and cpus_used < cpus:  # 22.05 calls it full.
                words[0] = "mixed"
            state, usable = records.node_state(words)
            found[name] = Node(
                name=name,
                partitions=[],
                state=state,
                usable=usable,
                cpus=cpus,
                cpus_used=cpus_used,
                memory_mib=_number(row["Memory"]) or 0,
                memory_used_mib=_number(row["AllocMem"]) or 0,
                **node_gpus(row["Gres"], row["GresUsed"]),
                reason=row["Reason"],
                address=row["NodeAddr"],
            )
        found[name].partitions.append(row["Partition"].rstrip("*"))
        found[name].partitions.sort()
        if not records.starts_jobs([row["Available"]]):
            down.add(row["Partition"].rstrip("*"))
    return records.with_partitions_down(found.values(), down)


def partitions(text: str) -> list[Partition]:
    """Parse the output of `scontrol --oneliner show partition`."""
    lines = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in text.splitlines() if line.startswith("PartitionName=")]
    return [
        Partition(
            name=line["PartitionName"],
            is_default=line["Default"] == "YES",
            accepts_jobs=line["State"] in ("UP", "DOWN") and line.get("RootOnly") != "YES",
            starts_jobs=records.starts_jobs([line["State"]]),
            max_minutes=_minutes(line["MaxTime"]),
            default_minutes=_minutes(line.get("DefaultTime", "")),
            qos="".join(records.names(line.get("QoS", ""))),
            allow_accounts=records.names(line.get("AllowAccounts", "")),
            deny_accounts=records.names(line.get("DenyAccounts", "")),
            allow_groups=records.names(line.get("AllowGroups", "")),
            allow_qos=records.names(line.get("AllowQos", "")),
            deny_qos=records.names(line.get("DenyQos", "")),
        )
        for line in lines
    ]


def reservations(text: str) -> list[Reservation]:
    """Parse the output of `scontrol --oneliner show reservation`."""
    found = (re.match(r"ReservationName=(.*?) (StartTime=.*)", line) for line in text.splitlines())
    return [
        Reservation(
            name=name,
            nodes=line["Nodes"].replace("(null)", ""),
            starts_at=from_epoch(_number(line["StartTime"])),
            ends_at=from_epoch(_number(line["EndTime"])),
            is_maintenance="MAINT" in line.get("Flags", "").split(","),
        )
        for name, line in ((match[1], dict(re.findall(r"(\S+?)=(\S*)", match[2]))) for match in found if match)
    ]


def config(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(.*)$", text, re.MULTILINE))


def settings_of(config: dict[str, str]) -> Catalog:
    """Return the part of the catalog that `scontrol show config` gives."""
    counted = config.get("AccountingStorageTRES", "gres/gpu").lower().split(",")
    return Catalog(
        max_array_size=_number(config.get("MaxArraySize", "")),
        private=private_data(config),
        queue_memory_seconds=_number(config.get("MinJobAge", "").partition(" ")[0]) or Catalog.queue_memory_seconds,
        has_accounting="slurmdbd" in config.get("AccountingStorageType", "slurmdbd"),
        counted_tres=[name for name in counted if name not in _ALWAYS_COUNTED],
        counts_gpus="gres/gpu" in counted,
        counted_types=[name.partition(":")[2] for name in counted if name.startswith("gres/gpu:")],
        counts_shards=any(name.partition(":")[0] in ("gres/shard", "gres/mps") for name in counted),
        enforces_limits="limits" in config.get("AccountingStorageEnforce", ""),
        enforces_associations="associations" in config.get("AccountingStorageEnforce", ""),
    )


def with_partitions(config: dict[str, str], partitions: list[Partition]) -> Catalog:
    has_plugins = any(records.names(config.get(name, "")) for name in ("JobSubmitPlugins", "CliFilterPlugins"))
    has_default = any(partition.is_default for partition in partitions)
    return replace(settings_of(config), partitions=partitions, needs_partition=not (has_default or has_plugins))


def private_data(config: dict[str, str]) -> list[str]:
    return [word for word in config.get("PrivateData", "jobs").lower().split(",") if word != "none"]


def associations(text: str, users: str) -> list[Association]:
    """Parse sacctmgr's associations. `users` is its list of User and DefaultAccount."""
    defaults = {row["User"]: row["Account"] for row in rows(users, ("User", "Account"), "|")}
    return [
        Association(
            user=row["User"],
            account=row["Account"],
            parent=row["ParentName"],
            partition=row["Partition"],
            is_default=defaults.get(row["User"]) == row["Account"],
            is_closed=row["MaxSubmitJobs"] == "0",
            qos=records.names(row["QOS"]),
            default_qos=row["DefaultQOS"],
            limits=_limits(row),
        )
        for row in rows(text, ASSOCIATIONS, "|")
    ]


def qos(text: str) -> dict[str, Limits]:
    return {row["Name"]: _limits(row) for row in rows(text, QOS, "|")}


def _limits(row: dict[str, str]) -> Limits:
    per_job = (parse_tres(row[name]) for name in row if name.startswith("MaxTRES"))
    group, budget = parse_tres(row["GrpTRES"]), parse_tres(row.get("GrpTRESMins", ""))
    return records.combine_limits(_minutes(row["MaxWall"]), *per_job, group=group, budget=budget)


def _paused_seconds(row: dict[str, str]) -> int:
    """Work out the time suspended. squeue has no column for it, but leaves it out of TimeUsed and moves EndTime."""
    start, end, used = _number(row["StartTime"]), _number(row["EndTime"]), parse_seconds(row["TimeUsed"])
    if start is None or used is None:
        return 0
    by_our_clock = records.paused_seconds("SUSPENDED", start, start, int(used))
    if row["State"] == "SUSPENDED":
        return by_our_clock
    if row["State"] not in ("RUNNING", "CONFIGURING"):
        return max((end or start) - start - int(used), 0)
    if end and (limit := _minutes(row["TimeLimit"])):
        return max(end - start - limit * 60, 0)
    return by_our_clock // 60 * 60  # With no time limit, two clocks are compared, and they differ by seconds.


def parse_seconds(text: str) -> float | None:
    """Read a duration such as 1:05, 1:05.250 or 2-03:04:05."""
    found = re.fullmatch(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d?(?:\.\d+)?)", text, re.ASCII)
    if found is None:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return days * 86_400 + hours * 3600 + minutes * 60 + seconds


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _minutes(text: str) -> int | None:
    try:
        return parse_minutes(text)
    except ValueError:  # Empty, NOT_SET or Partition_Limit.
        return None


def _exit(text: str) -> dict[str, Any]:
    code, has_signal, signal = text.partition(":")
    if not has_signal and code.isdecimal():  # Older releases of squeue print the raw wait status.
        return {"exit_code": int(code) >> 8 & 0xFF, "signal": int(code) & 0x7F or None}
    return {"exit_code": _number(code), "signal": _number(signal) or None}
