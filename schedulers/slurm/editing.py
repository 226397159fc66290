"""Changes a script's options and leaves every other character as it was."""

import re
from collections import defaultdict
from collections.abc import Mapping

from schedulers.slurm.directives import Directive, Word, quote, read_header
from schedulers.slurm.gres import count_gpus
from schedulers.slurm.script import GPU_OPTIONS, Request

Changes = Mapping[str, str | None]  # None removes an option.

_RIVALS = {"mem": ("mem-per-cpu", "mem-per-gpu"), "cpus-per-task": ("cpus-per-gpu",)}
_GONE = "\0"


def set_options(script: str, changes: Changes) -> str:
    """In the first component. An option that sbatch would not take beside a new one is removed."""
    rivals = {rival: None for name, value in changes.items() if value for rival in _RIVALS.get(name, ())}
    changes = {**rivals, **changes}
    directives = read_header(script).components[0]
    last = {each.name: each for each in directives}
    sharing: dict[Word, list[Directive]] = defaultdict(list)
    for directive in directives:
        sharing[directive.words[0]].append(directive)

    edits = []
    for word, group in sharing.items():
        if any(each.name in changes for each in group):
            kept = [(each.name, changes.get(each.name, each.value)) for each in group if each is last[each.name]]
            written = " ".join(_write(name, value) for name, value in kept if value is not None)
            edits.append((word.start, word.end, written or _GONE))
            edits += [(value.start, value.end, _GONE) for value in group[-1].words[1:]]
    if added := [(name, value) for name, value in changes.items() if name not in last and value is not None]:
        lines = "".join(f"#SBATCH {_write(name, value)}\n" for name, value in added)
        edits.append(_insertion(script, directives, lines))

    pieces, position = [], 0
    for start, end, text in edits:
        pieces += [script[position:start], text]
        position = end
    edited = ("".join(pieces) + script[position:]).split("\n")
    return "\n".join(
        re.sub(f"[ \t]?{_GONE}", "", line)
        for line in edited
        if not (_GONE in line and re.fullmatch(rf"#\w+[\s{_GONE}]*", line))
    )


def gpu_changes(request: Request, gpu_type: str, count: int) -> dict[str, str | None]:
    """What to set for other GPUs, in the option that the script already uses. Its other GRES stay."""
    amount = ":".join(filter(None, [gpu_type, str(count)]))
    others = [each for each in request.text("gres").split(",") if each and each != "none" and not count_gpus(each)]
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
