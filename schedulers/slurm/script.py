"""What a batch script asks for."""

import re
from dataclasses import dataclass

from schedulers.errors import Refused
from schedulers.slurm import option_rules, values
from schedulers.slurm.directives import Directive, ScriptError, read_header
from schedulers.slurm.gres import count_gpus

MAX_SCRIPT_BYTES = 2**20
MAX_DIRECTIVE_CHARACTERS = 2**15
GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_FOREIGN = re.compile(r"^#(?:PBS|BSUB)[ \t]+-", re.MULTILINE)


@dataclass(frozen=True)
class Request:
    """The first component's options. Where one is repeated the last wins, but mail events add up."""

    directives: dict[str, Directive]
    mail_events: set[str]
    components: int
    header_lines: int
    foreign_line: int | None  # The first #PBS or #BSUB line. sbatch translates those; the portal does not.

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
        """The option that asks for GPUs, or nothing."""
        return next((name for name in (*GPU_OPTIONS, "gres", "tres-per-task") if self._gpus_in(name)), "")

    @property
    def gpus(self) -> dict[str, int]:
        """As written, whether that is per job, per node or per task."""
        return self._gpus_in(self.gpu_option)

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
    """What can be made of the script, and each line for which sbatch would refuse it."""
    refuse_oversize(script)
    errors = []
    if not script.startswith("#!"):
        message = "a script must start with #!. Add a first line that reads #!/bin/bash"
        errors.append(ScriptError(1, message, "no-shebang"))
    if found := re.search("\r\n|[\0\ud800-\udfff]", script):
        message = "this is not plain Unix text. Save the file as UTF-8 with LF line ends."
        errors.append(ScriptError(_line_at(script, found.start()), message, "not-text"))
    header = read_header(script)
    faults = [*header.errors, *(fault for each in header.components for fault in option_rules.faults(each))]
    errors += sorted({fault.line: fault for fault in reversed(faults)}.values(), key=lambda fault: fault.line)
    valid = [each for each in header.components[0] if not faults or option_rules.is_valid(each)]
    latest = {each.name: each for each in valid}
    events = {event for each in valid if each.name == "mail-type" for event in option_rules.mail_events(each.value)}
    foreign = None if "ignore-pbs" in latest else _FOREIGN.search(script)
    foreign_line = _line_at(script, foreign.start()) if foreign else None
    return Request(latest, events, len(header.components), header.lines, foreign_line), errors


def parse(script: str) -> Request:
    request, errors = scan(script)
    if errors:
        raise errors[0]
    return request


def _line_at(script: str, offset: int) -> int:
    return script.count("\n", 0, offset) + 1
