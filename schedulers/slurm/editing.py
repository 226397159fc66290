"""Changes a script's options and leaves every other character as it was."""

import re
from collections import defaultdict
from collections.abc import Mapping

from schedulers.slurm.directives import Directive, Word, quote, read_header
from schedulers.slurm.gres import count_gpus
from schedulers.slurm.script import GPU_OPTIONS, Request

Changes = Mapping[str, str | None]  # None removes an option.

_CONFLICTS = {"mem": ("mem-per-cpu", "mem-per-gpu"), "cpus-per-task": ("cpus-per-gpu",), "requeue": ("no-requeue",)}
_REMOVED = "\0"


def set_options(script: str, changes: Changes) -> str:
    """Set options in the first component. An option that sbatch would not take beside a new one is removed."""
    given = (name for name, value in changes.items() if value is not None)
    conflicts = {other: None for name in given for other in _CONFLICTS.get(name, ())}
    changes = {**conflicts, **changes}
    directives = read_header(script).components[0]
    last = {directive.name: directive for directive in directives}
    sharing: dict[Word, list[Directive]] = defaultdict(list)
    for directive in directives:
        sharing[directive.words[0]].append(directive)

    edits = []
    for word, group in sharing.items():
        if any(directive.name in changes for directive in group):
            kept = [(flag.name, changes.get(flag.name, flag.value)) for flag in group if flag is last[flag.name]]
            written = " ".join(_write(name, value) for name, value in kept if value is not None)
            edits.append((word.start, word.end, written or _REMOVED))
            edits += [(value.start, value.end, _REMOVED) for value in group[-1].words[1:]]
    if added := [(name, value) for name, value in changes.items() if name not in last and value is not None]:
        lines = "".join(f"#SBATCH {_write(name, value)}\n" for name, value in added)
        edits.append(_insertion(script, directives, lines))

    pieces, position = [], 0
    for start, end, text in edits:
        pieces += [script[position:start], text]
        position = end
    edited = ("".join(pieces) + script[position:]).split("\n")
    return "\n".join(
        re.sub(f"[ \t]?{_REMOVED}", "", line)
        for line in edited
        if not (_REMOVED in line and re.fullmatch(rf"#\w+[\s{_REMOVED}]*", line))
    )


def gpu_changes(request: Request, gpu_type: str, count: int) -> dict[str, str | None]:
    """Return the changes that ask for other GPUs, in the option that the script already uses. Its other GRES stay."""
    amount = ":".join(filter(None, [gpu_type, str(count)]))
    others = [gres for gres in request.text("gres").split(",") if gres and gres != "none" and not count_gpus(gres)]
    changes: dict[str, str | None] = dict.fromkeys(GPU_OPTIONS)
    if count and request.gpu_option in GPU_OPTIONS:
        changes[request.gpu_option] = amount
    elif count:
        others.append(f"gpu:{amount}")
    return changes | {"gres": ",".join(others) or None}


def _write(name: str, value: str) -> str:
    return f"--{name}={quote(value)}" if value else f"--{name}"


def _insertion(script: str, directives: list[Directive], lines: str) -> tuple[int, int, str]:
    if not directives and not script.startswith("#!"):
        return 0, 0, lines
    end = script.find("\n", directives[-1].words[-1].end if directives else 0)
    return (len(script), len(script), "\n" + lines) if end < 0 else (end + 1, end + 1, lines)
