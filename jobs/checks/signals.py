"""Checks that the warning which --signal asks for reaches something that can act on it in time.

These are notes, since a job that ends before its time limit never gets the signal.
"""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import work
from jobs.checks.problem import NOTE, Draft, Problem
from schedulers.slurm import legs

_NUMBERS = {"USR1": "10", "USR2": "12"}  # Slurm sends these for no other reason, and each ends a shell.
_SIGNAL = re.compile(r"(?:([RB]{1,2}):)?(?:SIG)?(USR[12])(?:@\d+)?")
_KNOWN_FILE = re.compile(r"activate|conda\.sh|bashrc|profile")


def check(draft: Draft) -> Iterator[Problem]:
    asked, commands = draft.request.text("signal"), draft.shell.commands
    found = _SIGNAL.fullmatch(asked.upper())
    if not found or not work.programs(draft) or legs.read(draft.text):
        return
    name, is_for_the_script, line = found[2], "B" in (found[1] or ""), draft.line_of("signal")
    names = {name, f"SIG{name}", _NUMBERS[name]}
    traps = [command for command in commands if command.name == "trap"]
    trap = next((each for each in traps if names & set(map(str.upper, each.words[2:]))), None)
    acts = trap is not None and trap.words[1] not in ("", "-", ":", "true")
    is_handed_over = any(re.match(r"exec [^\d<>&]", command.source) for command in commands)
    may_load_a_trap = any(each.name in ("source", ".") and not _KNOWN_FILE.search(each.source) for each in commands)
    if is_for_the_script and not (traps or is_handed_over or may_load_a_trap):
        message = _(
            "With B:, %s goes to this script and not to its program. The script has no trap for it, so the job "
            "would end there with nothing saved. Start the last program with exec, or add a trap."
        )
        yield Problem("lost-signal", NOTE, line, message % name)
    elif acts and not is_for_the_script:
        message = _("Without B:, %s goes only to what srun has started, so this script's trap never runs.") % name
        corrected = f"B{asked}" if found[1] else f"B:{asked}"
        fix = draft.set_options(_("Change it to %s") % corrected, {"signal": corrected})
        yield Problem("lost-signal", NOTE, line, message, fix)
    elif trap and acts and not (draft.shell.has_background or is_handed_over or _has_a_loop(draft)):
        message = _(
            "bash runs a trap only when the program in front has ended, which is too late. "
            "End the program's line with &, and write wait after it."
        )
        yield Problem("lost-signal", NOTE, trap.line, message)


def _has_a_loop(draft: Draft) -> bool:
    """A trap does run between the short programs of a loop."""
    return any(re.match(r"\s*(?:for|while|until)\b", code) for code in draft.shell.code)
