"""Tells an argument that a script can do without from one that it needs.

In public scripts, `python a.py $1` and `--rate $1` nearly always need it. One that ends a command whose settings are
already written out is as a rule there for more of them.
"""

import re

from jobs.checks.expanding import Gap
from jobs.checks.problem import Draft

SWITCH = re.compile(r"(?i)(?:use|no|with|enable|skip)_\w+|verbose|quiet|debug|dry_?run|force|overwrite")
_OWN_PROGRAM = re.compile(r"\.(?:py|sh) |python[\d.]* (?:-u )?-m ")
_ENDS_IN_A_SETTING = re.compile(r" (?:--[\w.-]+[= ] *[^\s-]|\+{0,2}[a-z][\w.]*=\S)\S* +$")
_NAMES_A_THING = re.compile(r"(?i)file|path|dir|folder|data|input|output|model|ckpt|checkpoint|name|id$")
_USAGE = re.compile(r"#.*\bsbatch .*?\.(?:sh|slurm|sbatch|job) +(.*)")


def is_optional(draft: Draft, gap: Gap, before: str, after: str) -> bool:
    """Return whether the command works with nothing between the two texts."""
    code, _, comment = draft.lines[gap.line - 1][:2000].partition(" #")
    if "optional" in comment.lower():
        return True
    is_word = before.endswith(" ") and after[:1] in ("", " ")
    if not is_word or not _OWN_PROGRAM.search(before) or re.search(r" -[\w-]+ +$", before[-100:]):
        return False
    name = gap.name[:80]
    if name.isdecimal() and _is_bracketed_in_the_usage(draft, int(name[:3])):
        return True
    name = next(iter(re.findall(rf"""\b(\w{{1,80}})="?\$\{{?{re.escape(name)}""", code)), name)
    if SWITCH.fullmatch(name):
        return True
    return (
        after.lstrip()[:2] in ("", "--")
        and not _NAMES_A_THING.search(name)
        and bool(_ENDS_IN_A_SETTING.search(before[-300:]))
    )


def _is_bracketed_in_the_usage(draft: Draft, position: int) -> bool:
    """A comment such as `sbatch job.sh <data> [seed]` says that the second argument may be left out."""
    for usage in filter(None, (_USAGE.match(line[:200]) for line in draft.lines[:60])):
        words = re.findall(r"\[[^]]*\]|<[^>]*>|\S+", usage[1])
        if "".join(words[position - 1 : position]).startswith("["):
            return True
    return False
