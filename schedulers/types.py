"""What goes into a back end and what comes out. None stands for "unknown" or "no limit", never zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property


class State(StrEnum):
    NEW = "new"
    SUBMITTING = "submitting"
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    UNKNOWN = "unknown"  # Gone from the scheduler, which kept no record of how it ended.

    @property
    def is_final(self) -> bool:
        return self not in LIVE_STATES


LIVE_STATES = (State.NEW, State.SUBMITTING, State.QUEUED, State.RUNNING)


class Purpose(StrEnum):
    """What the portal itself makes of a job."""

    NONE = ""
    SESSION = "session"
    BENCHMARK = "benchmark"
    GRADING = "grading"


@dataclass(frozen=True)
class JobRequest:
    """What a script asks for, in the same terms for every back end."""

    script: str  # This is the text that will be sent.
    name: str
    account: str = ""
    partition: str = ""
    gpus: dict[str, int] = field(default_factory=dict)
    gpu_fraction: float = 1
    cpus: int | None = None
    memory_mib: int | None = None
    seconds: int | None = None
    total_minutes: int | None = None  # It keeps going in legs, for at most this long.
    mail_events: list[str] = field(default_factory=list)
    code_digest: str = ""  # This names the zip that must be sent with it.
    secrets: list[str] = field(default_factory=list)  # A YAML asks for these of its owner's, by name.
    purpose: Purpose = Purpose.NONE
    is_sampled: bool = False  # It starts the sampler, which must be installed first.
    is_trusted: bool = False  # It asks for rights that only an admin's job gets.

    @property
    def gpu_amount(self) -> float:
        return sum(self.gpus.values()) * self.gpu_fraction

    @property
    def minutes(self) -> int | None:
        return self.seconds and math.ceil(self.seconds / 60)


@dataclass(frozen=True)
class Quota:
    """The most that one person's jobs, or those of a course's `members`, hold at once."""

    gpus: int | None = None  # Whole cards, and also slices of each MIG profile.
    cpus: int | None = None
    memory_mib: int | None = None
    jobs: int | None = None
    members: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class JobSpec:
    script: str
    folder: str = ""  # Where the script is submitted from: absolute, or relative to the user's home.
    account: str = ""  # For a job that names none.
    # For Ray and Kubernetes: the time limit of a job that states none, and the zip that its YAML names.
    seconds: int | None = None
    code: bytes = field(default=b"", repr=False)
    # With `supports.pods`: the quota to put in force first, and whether it runs with an admin's rights.
    quota: Quota | None = None
    is_trusted: bool = False
    # Where there is a shell: lines to run in the user's home folder first, in the command that sends the job.
    setup: str = field(default="", repr=False)
    variables: dict[str, str] = field(default_factory=dict)  # A batch job finds these in its environment.
    # Called just before a step that can go on after this process has died. It may raise Unavailable to call it off.
    before_handover: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)
    # Called with what the scheduler had to say to the user as it took the job, if anything.
    on_notice: Callable[[str], None] = field(default=lambda _text: None, repr=False, compare=False)


@dataclass(frozen=True)
class JobStatus:
    """One record of the scheduler's. An array or a heterogeneous job has several, with one `job_id`."""

    job_id: str
    record_id: str
    name: str
    user: str
    state: State
    task: str = ""  # An array index, or a range of those that still wait.
    account: str = ""
    partition: str = ""
    reason: str = ""
    nodes: str = ""
    gpus: dict[str, int] = field(default_factory=dict)
    cpus: int | None = None
    memory_mib: int | None = None
    time_limit_minutes: int | None = None
    submitted_at: datetime | None = None
    started_at: datetime | None = None  # For a queued job, the scheduler's estimate.
    ended_at: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    folder: str = ""
    comment: str = ""
    priority: int | None = None  # While it waits.
    eligible_at: datetime | None = None  # When no hold or dependency kept it back any more.
    gpu_fraction: float = 1  # The part of each GPU in `gpus` that the job holds, where jobs can share one.
    is_suspended: bool = False  # It is RUNNING to the portal, but the scheduler has paused it.
    suspended_seconds: int = 0  # For how much of the time since its start it has been paused.
    cancelled_by: str = ""  # The user or uid that the scheduler names.
    shards: dict[str, int] = field(default_factory=dict)  # By GPU type. Slurm shares a GPU out as shards, or by MPS.
    has_whole_nodes: bool = False  # It holds every GPU of its nodes, whatever it asked for. Only the queue says so.


@dataclass(frozen=True)
class Event:
    at: datetime | None
    is_warning: bool
    words: str
    reason: str  # This and `detail` are the cluster's own.
    detail: str


@dataclass(frozen=True)
class Usage:
    """What one run of a job's record has used. Memory is the largest that any one task was seen to hold."""

    record_id: str
    cpu_seconds: float | None = None
    peak_mib: int | None = None
    gpu_peak_mib: int | None = None  # This is the sum over a step's tasks and their GPUs.
    gpu_peak_load: int | None = None  # So is this, in per cent. Slurm keeps the highest load, and no mean.
    started: int | None = None  # The run's start in seconds since 1970, where a record can have several runs.


@dataclass(frozen=True)
class Node:
    name: str
    partitions: list[str]
    state: str
    usable: bool
    cpus: int
    cpus_used: int
    memory_mib: int
    memory_used_mib: int
    gpus: dict[str, int]
    gpus_used: dict[str, int]  # A GPU is in use as soon as one of its shards is.
    reason: str = ""
    shards: dict[str, int] = field(default_factory=dict)
    gpus_held: dict[str, float] = field(default_factory=dict)  # Of a type that jobs share: how much of it they hold.
    partitions_down: list[str] | None = None  # Those of its partitions that start no job.
    address: str = ""  # Slurm's NodeAddr. The node's name need not be a host name.

    @property
    def cpus_free(self) -> int:
        return max(self.cpus - self.cpus_used, 0) if self.usable else 0

    @property
    def memory_free_mib(self) -> int:
        return max(self.memory_mib - self.memory_used_mib, 0) if self.usable else 0

    @property
    def gpus_free(self) -> dict[str, int]:
        """Return the free GPUs by type. Use that is reported with no type is taken from the types in order."""
        untyped = sum(count for kind, count in self.gpus_used.items() if kind not in self.gpus)
        free = {}
        for kind, total in self.gpus.items():
            left = max(total - self.gpus_used.get(kind, 0), 0)
            taken = min(left, untyped)
            untyped -= taken
            free[kind] = left - taken if self.usable else 0
        return free


@dataclass(frozen=True)
class Partition:
    """An empty `allow_*` list allows everyone."""

    name: str
    is_default: bool = False
    accepts_jobs: bool = True
    max_minutes: int | None = None
    qos: str = ""
    allow_accounts: list[str] = field(default_factory=list)
    deny_accounts: list[str] = field(default_factory=list)
    allow_groups: list[str] = field(default_factory=list)
    allow_qos: list[str] = field(default_factory=list)
    deny_qos: list[str] = field(default_factory=list)
    starts_jobs: bool = True  # A partition that is DOWN accepts jobs, and leaves them waiting.
    default_minutes: int | None = None  # For a job that names no time.


@dataclass(frozen=True)
class Limits:
    """The most that one job can get. `tres` is keyed as Slurm does: cpu, mem (MiB), gres/gpu, gres/gpu:TYPE."""

    minutes: int | None = None
    tres: dict[str, int] = field(default_factory=dict)
    group_tres: dict[str, int] = field(default_factory=dict)  # GrpTRES, which is over all jobs together.
    has_gpu_budget: bool = False  # A QoS's GrpTRESMins names GPUs.


@dataclass(frozen=True)
class Association:
    user: str  # Empty for the account's own entry.
    account: str
    parent: str = ""
    partition: str = ""
    is_default: bool = False
    is_closed: bool = False  # It may submit no job.
    qos: list[str] = field(default_factory=list)
    default_qos: str = ""
    limits: Limits = Limits()


@dataclass(frozen=True)
class Reservation:
    name: str
    nodes: str
    starts_at: datetime | None
    ends_at: datetime | None
    is_maintenance: bool


class Action(StrEnum):
    """What an admin can do to a job or, the last two, to a node."""

    HOLD = "hold"
    RELEASE = "release"
    CANCEL = "cancel"
    EXTEND = "extend"
    DRAIN = "drain"
    RESUME = "resume"


@dataclass(frozen=True)
class Catalog:
    """What changes seldom. `associations` is None where they have not been read."""

    partitions: list[Partition] = field(default_factory=list)
    associations: list[Association] | None = None
    qos: dict[str, Limits] = field(default_factory=dict)
    max_array_size: int | None = None  # One more than the highest index.
    reservations: list[Reservation] = field(default_factory=list)
    # Slurm's PrivateData. Until it is known, the careful guess.
    private: list[str] = field(default_factory=lambda: ["jobs"])
    queue_memory_seconds: int = 300  # For how long the queue lists a job that has ended: Slurm's MinJobAge.
    counts_gpus: bool = True  # Slurm's accounting leaves GPUs out unless AccountingStorageTRES names them.
    counted_types: list[str] = field(default_factory=list)  # The GPU types that it names, in lower case.
    counts_shards: bool = True
    enforces_limits: bool | None = None  # AccountingStorageEnforce has `limits`.
    enforces_associations: bool = True
    has_accounting: bool = True
    counted_tres: list[str] = field(default_factory=list)  # What the site has added to AccountingStorageTRES.
    is_history_private: bool = False  # slurmdbd has a PrivateData of its own, and it has `jobs`.
    # What slurmdbd's PrivateData keeps from the poller, unless that is an operator. With `jobs` it gets only its own
    # past jobs, and with `users` only its own associations, and no error either time.
    hidden_from_poller: list[str] = field(default_factory=list)
    needs_partition: bool = False  # There is no default partition, and no plugin that might choose one.
    longest_query_seconds: int | None = None  # slurmdbd's MaxQueryTimeRange, where it binds the poller.

    @property
    def requires_association(self) -> bool:
        """Say whether Slurm refuses a job in an account that its owner is not in.

        Otherwise it takes the job, and silently charges the owner's default account if they have one.
        """
        return self.associations is not None and self.enforces_associations

    @cached_property
    def by_user(self) -> dict[str, list[Association]]:
        """Group the associations by user. An account's own has no user, and is under the empty name."""
        found: dict[str, list[Association]] = {}
        for association in self.associations or []:
            found.setdefault(association.user, []).append(association)
        return found


def from_epoch(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
