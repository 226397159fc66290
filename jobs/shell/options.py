"""Joins the script of a job from a shell with the options of its command line, which overrule the script's."""

import posixpath
import re
from dataclasses import replace
from typing import NamedTuple

from django.utils.translation import gettext as _

from jobs.models import Job
from schedulers.slurm import editing, option_rules, prepare, script, values
from schedulers.slurm.directives import Directive, quote, read_header
from schedulers.slurm.origin import Origin

_DEFAULT_OUTPUT = re.compile(r"slurm-(%j|%A_%a|[0-9]+(_[0-9]+)?)\.out")
_NOT_COPIED = (*prepare.UNSUPPORTED_OPTIONS, "parsable")
_WRAPPED = "# This script was created by sbatch --wrap.\n\n"
_MAX_LINE = 2000
_SCRIPT = re.compile(r"\.(sh|bash|csh|zsh|py|slurm|sl|sbatch|batch|job|sub|pbs)$")
_TEXT_OPTION = re.compile(
    r"--(?:chdir|comment|constraint|error|export|extra|input|job-name|output|prefer)(=.*)?|-[CDJeio](.*)"
)


def script_to_copy(job: Job) -> str:
    """Return a script that asks for the same with no command line. A job of the portal's has such a script already."""
    if not (job.origin and job.script):
        return job.script
    origin = Origin(**job.origin)
    changes: dict[str, str | None] = {**_as_it_ran(job), **_command_line(job, origin).options}
    # Slurm has these as they were typed, with all their spaces. The job's folder is where --chdir led.
    changes |= {name: path for name, path in _files(job, origin).items() if name in changes}
    changes |= {"job-name": job.name, "chdir": None}
    printable = {name: value for name, value in changes.items() if value is None or value.isprintable()}
    first, _break, rest = editing.set_options(job.script, printable).partition("\n")
    line = "".join(char if char.isprintable() else " " for char in origin.submit_line[:_MAX_LINE])
    remarks = [_("Copied from: %s") % line] * bool(line)
    remarks.append(_("Check the options. The script gets no arguments here, and none of your shell's variables."))
    return "\n".join([first, *(f"# {remark}" for remark in remarks), rest])


def can_run_again(job: Job) -> bool:
    """Say whether a copy asks for the same. One from a shell must have had no arguments, or GPUs by a variable."""
    if not job.from_shell:
        return True
    if not (job.origin and job.script and _command_line(job, Origin(**job.origin)).is_whole):
        return False
    return not job.gpus or bool(request_of(job).gpu_option)


def request_of(job: Job) -> script.Request:
    """Return the options with which a job runs, however it was sent."""
    request = script.scan(job.script)[0]
    if not job.origin:
        return request
    origin = Origin(**job.origin)
    given = _command_line(job, origin).options | _files(job, origin)
    if job.is_array:
        given.setdefault("array", request.text("array"))
    directives = (Directive(0, name, value, ()) for name, value in given.items())
    return replace(request, directives=request.directives | {option.name: option for option in directives})


def _files(job: Job, origin: Origin) -> dict[str, str]:
    """Return the output files that Slurm names. It writes out the default name too, which is no option."""
    folder, name = posixpath.split(origin.output)
    is_default = folder == job.folder and _DEFAULT_OUTPUT.fullmatch(name)
    return {"output": "" if is_default else origin.output, "error": origin.error} if origin.output else {}


def _as_it_ran(job: Job) -> dict[str, str]:
    """Return what the job got and its script does not say, as by SBATCH_ACCOUNT, which overrules a script."""
    request, found = script.scan(job.script)[0], {}
    if job.account and job.account != request.text("account"):
        found["account"] = job.account
    if job.partition and not set(job.partition.split(",")) <= set(request.text("partition").split(",")):
        found["partition"] = job.partition
    if job.time_limit_minutes and job.time_limit_minutes != request.minutes:
        found["time"] = values.format_minutes(job.time_limit_minutes)
    return found


class _CommandLine(NamedTuple):
    options: dict[str, str]
    is_whole: bool  # Nothing is left over but the script's name.


def _command_line(job: Job, origin: Origin) -> _CommandLine:
    """Read the valid options before the first word that is none: the script's name, or the rest of a value."""
    line, wrapped = origin.submit_line, job.script.partition(_WRAPPED)[2].removesuffix("\n")
    # Slurm keeps these two values whole elsewhere, so their words cannot be taken for options.
    for spellings, value in (
        (("--wrap=", "--wrap "), wrapped),
        (("--job-name=", "--job-name ", "-J ", "-J"), job.name),
    ):
        for spelling in spellings if value else ():
            line = f"{line} ".replace(f" {spelling}{value} ", " ", 1)
    words = line[:_MAX_LINE].split()[1:]
    end = len(words) if wrapped else _place_of_script(words, origin)
    words = [*_with_values_joined(words[:end]), *words[end:]]
    line = " ".join(["#SBATCH", *map(quote, words)])
    found, position, left_over = {}, len("#SBATCH"), len(words)
    for option in read_header(line).components[0]:
        may_hold_the_script = not option.is_known and len(option.words) > 1
        if option.words[0].start > position + 1 or option.name == "wrap" or may_hold_the_script:
            break
        if option.name in _NOT_COPIED or option_rules.is_valid(option):
            left_over -= sum(word.start > position for word in option.words)
        position = option.words[-1].end
        if option.name not in _NOT_COPIED and option_rules.is_valid(option):
            found[option.name] = option.value
    return _CommandLine(found, 0 < len(origin.submit_line) <= _MAX_LINE and left_over <= (0 if wrapped else 1))


def _place_of_script(words: list[str], origin: Origin) -> int:
    """Return which word names the script, or 0 if that cannot be told. Only the controller keeps its path."""
    name = posixpath.basename(origin.script_path)
    bare = ((place, word) for place, word in enumerate(words) if not word.startswith("-"))
    return next((place for place, word in bare if posixpath.basename(word) == name or _SCRIPT.search(word)), 0)


def _with_values_joined(words: list[str]) -> list[str]:
    """Put together again the words of each value that is free text. Slurm keeps no quotes."""
    joined: list[str] = []
    is_text = has_value = False
    for word in words:
        if word.startswith("-"):
            option = _TEXT_OPTION.fullmatch(word)
            is_text, has_value = bool(option), bool(option and any(option.groups()))
            joined.append(word)
        elif is_text and has_value:
            joined[-1] += f" {word}"
        else:
            joined.append(word)
            has_value = True
    return joined
