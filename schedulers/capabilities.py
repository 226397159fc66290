"""What each back end can do. This is plain data, so a process that has none of a cluster's keys can read it."""

from dataclasses import dataclass, replace
from enum import StrEnum

from schedulers.types import Action


class JobKind(StrEnum):
    """The language that a job is written in. The trial's runner takes Slurm's."""

    SLURM = "slurm"
    RAY = "ray"
    KUBERNETES = "kubernetes"


@dataclass(frozen=True)
class Capabilities:
    kind: JobKind
    actions: frozenset[Action] = frozenset({Action.CANCEL})  # Those that `operate` carries out.
    login_node: bool = False  # People have a Unix account there, with files and a shell.
    batch_scripts: bool = False  # A job is a script with #SBATCH lines. Otherwise it is YAML.
    log_files: bool = False  # Output stays in files, for `read_log`. Otherwise the portal copies `new_output`.
    accounts: bool = False  # It has accounts, partitions and budgets of its own. Otherwise only grants limit a job.
    accounting: bool = False  # It can keep a record apart from its queue, with the CPU time and memory that jobs used.
    reason_codes: bool = False  # A job's reason is a code, such as Priority. Otherwise it is a sentence.
    requeues: bool = False  # It may put a job that has started back in the queue.
    keeps_order: bool = False  # Jobs can wait there in turn for any time. Otherwise the portal holds them back.
    direct_use: bool = False  # People can also send it jobs without the portal.
    gpu_fractions: bool = False
    images: bool = False  # A job can name a container image.
    pods: bool = False  # A job has `events`, lives under a quota, and stays on the cluster until `delete`.


SLURM = Capabilities(
    JobKind.SLURM,
    actions=frozenset(Action),
    login_node=True,
    batch_scripts=True,
    log_files=True,
    accounts=True,
    accounting=True,
    reason_codes=True,
    requeues=True,
    keeps_order=True,
    direct_use=True,
    images=True,
)
LOCAL = replace(SLURM, direct_use=False, requeues=False)
RAY = Capabilities(JobKind.RAY, gpu_fractions=True)
KUBERNETES = Capabilities(JobKind.KUBERNETES, images=True, pods=True)

BY_KIND = {capabilities.kind: capabilities for capabilities in (SLURM, RAY, KUBERNETES)}
