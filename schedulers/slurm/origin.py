"""Asks Slurm how a job was sent: its script, its command line and its output files.

The controller knows the script and the files until some minutes after the job's end. Accounting knows the command
line, from release 24.05 the files, and the script where AccountingStoreFlags has job_script.
"""

import re
import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from schedulers.errors import Refused, Unavailable
from schedulers.shell import Shell
from schedulers.slurm import cli_output, prepare, script
from schedulers.slurm.records import CLOCK_SKEW

_SQUEUE = ("JobID", "UserName", "SubmitTime", "BatchFlag", "STDOUT", "STDERR", "Command")
_HEADING = re.compile(r"^Batch Script for \S+\n-{20,}\n", re.MULTILINE)  # sacct writes one for each task.
_NO_ACCOUNTING = "accounting storage is disabled"
# All in one command, since each sign-in runs the user's start-up files.
_COMMAND = """
    export SLURM_TIME_FORMAT=%s
    account() {{ timeout 10 sacct --duplicates --jobs={id} --user="$(id -un)" -S uts{since} -E uts{until} "$@"; }}
    fields() {{ account --allocations --noheader --parsable --delimiter='{field}' --format="JobID,$1"; }}
    printf {part}; squeue --all --states=all --noheader --jobs={id} --Format='{columns}' 2>&1 || printf {failed}
    printf {part}; scontrol write batch_script {id} - | head -c {most}
    printf {part}; fields SubmitLine 2>&1 && is_up=1 || printf {failed}
    printf {part}; [[ $is_up ]] && {{ fields StdOut,StdErr 2>&1 || printf {failed}; }}
    printf {part}; [[ $is_up ]] && {{ account --batch-script || printf {failed}; }} | head -c {most}
    printf {part}
"""


@dataclass(frozen=True)
class Origin:
    """A text is empty where Slurm does not say."""

    submit_line: str = ""  # Slurm joins the words with spaces, and keeps no quotes.
    output: str = ""  # This and `error` are patterns, as --output takes them.
    error: str = ""
    is_batch: bool = True  # A job of srun or salloc has no script, and writes to a terminal.
    script_path: str = ""
    is_partial: bool = False  # A part of Slurm did not answer, or has yet to hear of the job. It is worth asking again.

    def over(self, earlier: "Origin") -> "Origin":
        """Return this origin, with what Slurm said earlier and no longer says."""
        texts = ("submit_line", "output", "error", "script_path")
        kept: dict[str, Any] = {name: getattr(self, name) or getattr(earlier, name) for name in texts}
        return replace(self, **kept, is_batch=self.is_batch and earlier.is_batch)


def read(shell: Shell, job_id: str, *, as_user: str, alive_at: datetime | None) -> tuple[str, Origin]:
    """Return the script and the origin of the user's job. `alive_at` tells it from others that have had its id."""
    field, part, failed = (f"@{secrets.token_hex(6)}@" for _mark in range(3))
    moment = alive_at or datetime.now(UTC)
    command = _COMMAND.format(
        id=int(job_id),
        since=int((moment - CLOCK_SKEW).timestamp()),
        until=int((moment + CLOCK_SKEW).timestamp()),
        columns=",".join(f"{column}:{field}" for column in _SQUEUE),
        most=script.MAX_SCRIPT_BYTES + 1000,
        field=field,
        part=part,
        failed=failed,
    )
    result = shell.run(prepare.CLEAN_ENVIRONMENT + command, as_user=as_user, login=True)
    parts = result.text.replace("\0", "").split(part)[1:-1]
    if len(parts) != 5:
        raise Unavailable(f"Slurm could not be asked about the job: {result.stderr}")
    queue, held_script, lines, files, stored_scripts = parts

    rows = (row for row in cli_output.rows(queue, _SQUEUE, field) if row["UserName"] == as_user)
    listed = next((row for row in rows if int(row["SubmitTime"]) <= (moment + CLOCK_SKEW).timestamp()), None)
    for answer, absence in ((queue, "Invalid job id"), (lines, _NO_ACCOUNTING)):
        if listed is None and failed in answer and absence not in answer:
            raise Unavailable(f"Slurm did not answer. {answer.replace(failed, '')[-500:]}".strip())
    line = next(cli_output.rows(lines, ("JobID", "SubmitLine"), field), {}).get("SubmitLine", "")
    paths = listed or next(cli_output.rows(files, ("JobID", "STDOUT", "STDERR"), field), {})
    is_batch = listed["BatchFlag"] != "0" if listed else not re.match(r"(\S*/)?(srun|salloc)\b", line)
    text = held_script if listed and held_script else "".join(_HEADING.split(stored_scripts)[1:2])
    if listed:
        is_partial = (is_batch and not (held_script or _usable(text))) or not (line or _NO_ACCOUNTING in lines)
    else:
        is_partial = failed in files and "Invalid field" not in files  # Before 24.05, accounting has no such field.
    if failed in stored_scripts and not (listed and held_script):
        text, is_partial = "", True
    named = (paths.get("STDOUT", ""), paths.get("STDERR", ""))
    return _usable(text), Origin(line, *named, is_batch, paths.get("Command", ""), is_partial)


def _usable(text: str) -> str:
    """Return the script, or nothing for one that is too large to read, and for the NONE of one that is not stored."""
    try:
        script.refuse_oversize(text)
    except Refused:
        return ""
    return text if text.startswith("#!") else ""
