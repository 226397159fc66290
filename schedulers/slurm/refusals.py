"""Slurm's refusals in plain words. sbatch and slurmrestd share the phrases matched here."""

import re
from itertools import pairwise

from schedulers.errors import OutcomeUnknown, Refused, SchedulerError, Unavailable

# The controller never saw the request, or turned it away for now.
_UNAVAILABLE = re.compile(
    r"connect failure|connection refused|in standby mode|temporarily unable|queue full|munge|authentication error"
    r"|invalid authentication credential|command not found|failed to run command|could not establish a configuration",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"timed out|zero bytes|receive failure|send failure|shutdown failure|communication|connection reset"
    r"|unable to contact|unexpected missing socket|unexpected message|insane message length|header lengths",
    re.IGNORECASE,
)
# The last line of a refusal by the controller, and the lines in which the controller gives a cause just before it.
_VERDICT = re.compile(r"(sbatch: error: Batch job submission failed|allocation failure): ")
_CAUSE = re.compile(r"sbatch: error: ((QOS|Assoc|Max)\w+|.* can not be satisfied)")

# (phrase, form field, plain words). The first match wins, so causes stand before their summaries.
_REFUSALS = [
    ("unrecognized option", "", "This cluster's sbatch does not have that option. Check its spelling, or remove it."),
    ("invalid partition", "partition", "This cluster has no such partition. Choose another."),
    ("no partition specified", "partition", "This cluster has no default partition. Name one with --partition."),
    ("group not permitted|access/permission denied", "partition", "You may not use this partition. Choose another."),
    ("partition.*not available", "partition", "This partition takes no jobs right now. Choose another."),
    (
        "invalid account",
        "account",
        "You may not use this account, or not in this partition. Choose another, or ask an admin for access.",
    ),
    ("invalid qos|qos not permitted", "qos", "You may not use this QoS here. Choose another, or leave it empty."),
    ("MaxWall|time limit is invalid", "time", "The time is longer than you may have here. Ask for less."),
    ("MinGRES", "gpus", "Jobs here must ask for more GPUs. Add one, or choose another partition."),
    ("(Max|Grp)GRES", "gpus", "That is more GPUs than your limits allow. Ask for fewer."),
    ("(Max|Grp)Cpu|more processors requested|CPU count", "cpus", "That is more CPUs than you can have. Ask for fewer."),
    ("(Max|Grp)Mem|memory specification|memory required", "memory", "You cannot have that much memory. Ask for less."),
    ("(Max|Grp)Submit", "", "You already have as many jobs as your limits allow. Wait for one to end, or cancel one."),
    ("accounting/QOS policy", "", "The request is over one of your limits. Ask for fewer resources or less time."),
    (
        "node configuration is not available",
        "gpus",
        "No node in this partition has what the job asks for. Check the GPU type, and ask for fewer GPUs or CPUs "
        "or less memory.",
    ),
    (
        "generic resource|TRES\\) specification",
        "gpus",
        "The cluster does not understand the GPU request. Write it as --gres=gpu:COUNT or --gres=gpu:TYPE:COUNT.",
    ),
    ("invalid node name|nodes not in this partition", "nodelist", "This partition has no such node. Choose another."),
    ("node count", "nodes", "This partition cannot give that many nodes. Ask for fewer."),
    ("invalid feature", "", "No node has the feature named in --constraint. Remove it, or check its spelling."),
    ("reservation", "", "That reservation does not exist, or is not open to you. Remove --reservation."),
    ("dependency problem", "", "The job named in --dependency is unknown, or ended long ago. Check its id."),
    ("job array specification", "", "The --array range is malformed, or larger than the cluster allows."),
]


def classify(message: str) -> SchedulerError:
    """Return the error that a failed submission's output stands for."""
    words = _without_notices(message)
    message = re.sub(r"^sbatch: (error: )?", "", message.strip(), flags=re.MULTILINE)[-2000:]
    # The refusal may quote the user's own words, so it is looked for before signs of an outage.
    for phrase, field, plain in _REFUSALS:
        if re.search(phrase, words, re.IGNORECASE):
            return Refused(plain, field=field, detail=message)
    if _UNAVAILABLE.search(words):
        return Unavailable(f"Slurm is not taking jobs: {message}")
    if not message or _NO_ANSWER.search(words):
        return OutcomeUnknown(f"Slurm did not answer: {message}")
    return Refused("Slurm refused the job. Its own words, below, say what to change.", detail=message)


def has_verdict(output: str) -> bool:
    """Say whether sbatch itself has said that the submission failed."""
    return any(map(_VERDICT.match, output.splitlines()))


def notice(output: str) -> str:
    """Return what a site's plugins said through sbatch, beside a job that was taken."""
    return "\n".join(re.findall(r"^sbatch: (.*)", output, re.MULTILINE))


def _without_notices(output: str) -> str:
    """Return Slurm's own words. Before them, a site's job_submit or cli_filter may have printed anything."""
    lines = output.splitlines()
    for before, line in reversed(list(pairwise(["", *lines]))):
        if _VERDICT.match(line):
            return f"{before}\n{line}" if _CAUSE.fullmatch(before) else line
    return next((line for line in reversed(lines) if line.startswith("sbatch: ")), output)
