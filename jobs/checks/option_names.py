"""Finds the sbatch option that a wrong name stands for, only where that cannot change what it means.

The nearest name is not good enough: --container-image is not --container-id, nor --cpus-per-node --gpus-per-node.
"""

import re

from schedulers.slurm import options

_COUNT, _ANY = r"[0-9]+", r".+"
# Earlier releases' names and people's own words. Each has its option, and the values with which it means that one.
_SYNONYMS = {
    "acc": ("account", _ANY),
    "email": ("mail-user", r".+@.+"),
    "gpu": ("gpus", rf"(?:[^:]+:)?{_COUNT}"),
    "mail": ("mail-user", r".+@.+"),
    "memory": ("mem", r"[0-9].*"),
    "name": ("job-name", _ANY),
    "node": ("nodes", _COUNT),
    "par": ("partition", _ANY),
    "queue": ("partition", _ANY),
    "share": ("oversubscribe", ""),
    "walltime": ("time", r"[0-9].*"),
    "workdir": ("chdir", _ANY),
}
_SLIP_LENGTHS = range(5, 30)  # One letter more or less makes another word of a short name.


def meant_by(typed: str, value: str) -> str:
    """Return the option's right name, or an empty string if it is right already or there is any doubt."""
    name = typed.lower().replace("_", "-")
    if name in options.ALL:
        return name if name != typed else ""
    if name in _SYNONYMS:
        meant, values = _SYNONYMS[name]
        return meant if re.fullmatch(values, value) else ""
    counted = re.sub(r"^(?:num|n)-?(?=[cg]pus|nodes)", "", re.sub(r"^(?:num-?|n-)(?=tasks)", "n", name))
    if counted in options.ALL and re.fullmatch(_COUNT, value):
        return counted
    close = [known for known in options.ALL if len(name) in _SLIP_LENGTHS and is_slip(name, known)]
    return close[0] if len(close) == 1 and bool(value) == (close[0] in options.REQUIRED) else ""


def is_slip(typed: str, known: str) -> bool:
    """Say whether a letter was dropped, doubled or swapped with the next. A different letter may be meant."""
    if typed == known:
        return False
    for at, letter in enumerate(known):
        before, after = known[:at], known[at + 1 :]
        if typed in (before + after, before + 2 * letter + after, before + after[:1] + letter + after[1:]):
            return True
    return False
