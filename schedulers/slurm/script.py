"""Reads what a batch script asks for."""

import re
from dataclasses import dataclass

from schedulers.errors import Refused
from schedulers.slurm import legs, option_rules, values
from schedulers.slurm.directives import Directive, ScriptError, read_header
from schedulers.slurm.gres import count_gpus

MAX_SCRIPT_BYTES = 2**20
MAX_DIRECTIVE_CHARACTERS = 2**15
GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_PASSED_ON = ("account", "qos", "time")  # From the first component to those that do not set them.
_FOREIGN = re.compile(r"^#(?:PBS|BSUB)[ \t]+-", re.MULTILINE)


@dataclass(frozen=True)
class Request:
    """The first component's options. Where one is repeated the last wins, but mail events add up."""

    directives: dict[str, Directive]
    mail_events: set[str]
    components: int
    header_lines: int
    foreign_line: int | None  # The first #PBS or #BSUB line. sbatch translates those; the portal does not.
    later: tuple["Request", ...] = ()  # The other components of a heterogeneous job.
    unknown: tuple[Directive, ...] = ()  # In any component. A plugin or a later sbatch may know them.
    total_minutes: int | None = None  # For a script that keeps going, the most for all its legs.

    def __contains__(self, name: str) -> bool:
        return name in self.directives

    def text(self, name: str) -> str:
        return self.directives[name].value if name in self else ""

    def count(self, name: str) -> int | None:
        return values.parse_count(self.text(name)) if name in self else None

    def mib(self, name: str) -> int | None:
        return values.parse_mib(self.text(name)) if name in self else None

    @property
    def minutes(self) -> int | None:
        return values.parse_minutes(self.text("time")) if "time" in self else None

    @property
    def nodes(self) -> int | None:
        return values.parse_nodes(self.text("nodes")) or None

    @property
    def gpu_option(self) -> str:
        """Return the option that asks for GPUs, or an empty string."""
        return next((name for name in (*GPU_OPTIONS, "gres", "tres-per-task") if self._gpus_in(name)), "")

    @property
    def gpus(self) -> dict[str, int]:
        """Return the GPUs as written, whether that is per job, per node or per task."""
        return self._gpus_in(self.gpu_option)

    @property
    def most_nodes(self) -> int:
        """Return how many nodes the options spread the job over, at the top of a range."""
        text = self.text("nodes").partition(":")[0]
        given = max((values.parse_nodes(part) for part in re.split("[,-]", text) if part), default=0)
        for_tasks = -(-(self.count("ntasks") or 0) // (self.count("ntasks-per-node") or 2**31))
        return given or max(for_tasks, len(values.expand_hosts(self.text("nodelist"))), 1)

    def gpus_on(self, nodes: int) -> dict[str, int]:
        """Return the GPUs of the whole component on that many nodes, by whichever of its options gives the most."""
        tasks = self.count("ntasks") or (self.count("ntasks-per-node") or 1) * nodes
        sockets = nodes * (self.count("sockets-per-node") or 1)
        times = {"gpus": 1, "gpus-per-task": tasks, "tres-per-task": tasks, "gpus-per-socket": sockets}
        totals = [
            {kind: count * times.get(name, nodes) for kind, count in self._gpus_in(name).items()}
            for name in (*GPU_OPTIONS, "gres", "tres-per-task")
        ]
        if per_gpu := self.count("ntasks-per-gpu"):
            totals.append({"": -(-tasks // per_gpu)})
        return max(totals, key=lambda gpus: sum(gpus.values()))

    @property
    def runs(self) -> int:
        """Return the number of tasks in its array, which is 1 for a job that is none."""
        try:
            return sum(map(len, values.array_tasks(self.text("array"))))
        except ValueError:  # No array, or one that Slurm will refuse.
            return 1

    @property
    def runs_at_once(self) -> int:
        throttle = self.text("array").partition("%")[2]
        return min(self.runs, int(throttle) or self.runs) if re.fullmatch("[0-9]{1,9}", throttle) else self.runs

    def _gpus_in(self, name: str) -> dict[str, int]:
        if name in GPU_OPTIONS and self.text(name):
            return count_gpus(",".join(f"gpu:{part}" for part in self.text(name).split(",")))
        return count_gpus(self.text(name))


def normalise(script: str) -> str:
    """Undo what Windows editors and browsers add, and sbatch refuses: a byte-order mark and CRLF."""
    script = script.removeprefix("\ufeff")
    script = "\n".join(line.rstrip("\r") for line in script.split("\n" if "\n" in script else "\r"))
    return script if script.endswith("\n") else script + "\n"


def refuse_oversize(script: str) -> None:
    if len(script.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise Refused("The script is larger than 1 MB. Keep data in a file that the script reads.", field="script")
    if sum(map(len, re.findall(r"^#S(?:BATCH|LURM).*", script, re.MULTILINE))) > MAX_DIRECTIVE_CHARACTERS:
        raise Refused("The #SBATCH lines come to more than 32 KB. Remove those that repeat.", field="script")


def scan(script: str) -> tuple[Request, list[ScriptError]]:
    """Return what can be read of the script, and an error for each line for which sbatch would refuse it."""
    refuse_oversize(script)
    errors = []
    if not script.startswith("#!"):
        message = "a script must start with #!. Add a first line that reads #!/bin/bash"
        errors.append(ScriptError(1, message, "no-shebang"))
    if found := re.search("\r\n|[\0\ud800-\udfff]", script):
        message = "this is not plain Unix text. Save the file as UTF-8 with LF line ends."
        errors.append(ScriptError(_line_at(script, found.start()), message, "not-text"))
    header = read_header(script)
    faults = [*header.errors, *(fault for component in header.components for fault in option_rules.faults(component))]
    errors += sorted({fault.line: fault for fault in reversed(faults)}.values(), key=lambda fault: fault.line)
    valid = [directive for directive in header.components[0] if not faults or option_rules.is_valid(directive)]
    latest = {directive.name: directive for directive in valid}
    mail_types = (directive.value for directive in valid if directive.name == "mail-type")
    events = {event for mail_type in mail_types for event in option_rules.mail_events(mail_type)}
    foreign = None if "ignore-pbs" in latest else _FOREIGN.search(script)
    foreign_line = _line_at(script, foreign.start()) if foreign else None
    passed_on = {name: latest[name] for name in _PASSED_ON if name in latest}
    later = tuple(
        Request(passed_on | {option.name: option for option in filter(option_rules.is_valid, part)}, events, 1, 0, None)
        for part in header.components[1:]
    )
    unknown = tuple(directive for component in header.components for directive in component if not directive.is_known)
    total = plan.total_minutes if (plan := legs.read(script)) else None
    return Request(latest, events, len(header.components), header.lines, foreign_line, later, unknown, total), errors


def parse(script: str) -> Request:
    request, errors = scan(script)
    if errors:
        raise errors[0]
    return request


def _line_at(script: str, offset: int) -> int:
    return script.count("\n", 0, offset) + 1
