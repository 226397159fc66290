"""What a batch script asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from schedulers.errors import Refused
from schedulers.slurm import values
from schedulers.slurm.directives import Directive, ScriptError, read_directives
from schedulers.slurm.gres import count_gpus

MAX_SCRIPT_BYTES = 2**20
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_MAIL_ALL = ("BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND", "STAGE_OUT")
_MAIL_OTHERS = ("ARRAY_TASKS", "TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50")


def _count(text: str) -> int:
    if not re.fullmatch(r"\s*\+?\d{1,9}", text, re.ASCII) or int(text) < 1:
        raise ValueError("it takes a whole number, 1 or more")
    return int(text)


def _mail_events(text: str) -> set[str]:
    words = set(text.upper().split(","))
    if "NONE" in words:
        return set()
    events = (words & {*_MAIL_ALL, *_MAIL_OTHERS}) | set(_MAIL_ALL if "ALL" in words else ())
    if not events:
        raise ValueError("it takes BEGIN, END, FAIL, REQUEUE, ALL or NONE")
    return events


_CHECKS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("time", "time-min"), values.parse_minutes),
    **dict.fromkeys((*_MEMORY_OPTIONS, "tmp"), values.parse_mib),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node"), _count),
    **dict.fromkeys(("nodelist", "exclude"), values.expand_hosts),
    "mail-type": _mail_events,
}


@dataclass(frozen=True)
class Request:
    """The first component's options. Where one is repeated the last wins, but mail events add up."""

    directives: dict[str, Directive]
    mail_events: set[str]
    components: int

    def __contains__(self, name: str) -> bool:
        return name in self.directives

    def text(self, name: str) -> str:
        return self.directives[name].value if name in self else ""

    def count(self, name: str) -> int | None:
        return _count(self.text(name)) if name in self else None

    def mib(self, name: str) -> int | None:
        return values.parse_mib(self.text(name)) if name in self else None

    @property
    def minutes(self) -> int | None:
        return values.parse_minutes(self.text("time")) if "time" in self else None

    @property
    def gpus(self) -> dict[str, int]:
        """As written, whether that is per job, per node or per task."""
        for name in ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"):
            if name in self:
                return count_gpus(",".join(f"gpu:{part}" for part in self.text(name).split(",")))
        return count_gpus(self.text("gres"))


def normalise(script: str) -> str:
    """Undo what Windows editors and browsers add, and sbatch refuses: a byte-order mark and CRLF."""
    script = script.removeprefix("\ufeff")
    script = "\n".join(line.rstrip("\r") for line in script.split("\n" if "\n" in script else "\r"))
    return script if script.endswith("\n") else script + "\n"


def parse(script: str) -> Request:
    if len(script.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise Refused("The script is larger than 1 MB. Keep data in a file that the script reads.", field="script")
    if not script.startswith("#!"):
        raise ScriptError(1, "a script must start with #!. Add a first line that reads #!/bin/bash")
    if found := re.search("\r\n|[\0\ud800-\udfff]", script):
        line = script.count("\n", 0, found.start()) + 1
        raise ScriptError(line, "this is not plain Unix text. Save the file as UTF-8 with LF line ends.")
    components = read_directives(script)
    for directive in (directive for component in components for directive in component):
        try:
            _CHECKS.get(directive.name, str)(directive.value)
        except ValueError as error:
            message = f"--{directive.name}={directive.value[:60]} is not valid: {error}."
            raise ScriptError(directive.line, message) from error
    latest = {directive.name: directive for directive in components[0]}
    memory = [latest[name] for name in _MEMORY_OPTIONS if name in latest]
    if len(memory) > 1:
        raise ScriptError(memory[1].line, f"--{memory[0].name} and --{memory[1].name} exclude each other. Keep one.")
    events = {event for each in components[0] if each.name == "mail-type" for event in _mail_events(each.value)}
    return Request(latest, events, len(components))
