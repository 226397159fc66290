"""Joins the script of a job from a shell with the options of its command line, which overrule the script's."""

import posixpath
import re
from dataclasses import replace

from django.utils.translation import gettext as _

from jobs.models import Job
from schedulers.slurm import editing, option_rules, prepare, script, values
from schedulers.slurm.directives import Directive, quote, read_header
from schedulers.slurm.origin import Origin

_DEFAULT_OUTPUT = re.compile(r"slurm-(%j|%A_%a|[0-9]+(_[0-9]+)?)\.out")
_NOT_COPIED = (*prepare.UNSUPPORTED_OPTIONS, "parsable")
_WRAPPED = "# This script was created by sbatch --wrap.\n\n"
_MAX_LINE = 2000


def script_to_copy(job: Job) -> str:
    """Return a script that asks for the same with no command line. A job of the portal's has such a script already."""
    if not (job.origin and job.script):
        return job.script
    origin = Origin(**job.origin)
    changes: dict[str, str | None] = dict(_command_line(job, origin))
    if not origin.submit_line:
        minutes = job.time_limit_minutes and values.format_minutes(job.time_limit_minutes)
        given = {"account": job.account, "partition": job.partition, "time": minutes}
        changes = {name: value for name, value in given.items() if value}
    # These may hold a space, at which the command line seems to end. The job's folder is where --chdir led.
    changes |= {name: path for name, path in _files(job, origin).items() if name in changes}
    changes |= {"job-name": job.name, "chdir": None}
    printable = {name: value for name, value in changes.items() if value is None or value.isprintable()}
    first, _break, rest = editing.set_options(job.script, printable).partition("\n")
    line = "".join(char if char.isprintable() else " " for char in origin.submit_line[:_MAX_LINE])
    remarks = [_("Copied from: %s") % line] * bool(line)
    remarks.append(_("Check the options. The script gets no arguments here, and none of your shell's variables."))
    return "\n".join([first, *(f"# {remark}" for remark in remarks), rest])


def request_of(job: Job) -> script.Request:
    """Return the options with which a job runs, however it was sent."""
    request = script.scan(job.script)[0]
    if not job.origin:
        return request
    origin = Origin(**job.origin)
    given = _command_line(job, origin) | _files(job, origin)
    if job.is_array:
        given.setdefault("array", request.text("array"))
    directives = (Directive(0, name, value, ()) for name, value in given.items())
    return replace(request, directives=request.directives | {option.name: option for option in directives})


def _files(job: Job, origin: Origin) -> dict[str, str]:
    """Return the output files that Slurm names. It writes out the default name too, which is no option."""
    folder, name = posixpath.split(origin.output)
    is_default = folder == job.folder and _DEFAULT_OUTPUT.fullmatch(name)
    return {"output": "" if is_default else origin.output, "error": origin.error} if origin.output else {}


def _command_line(job: Job, origin: Origin) -> dict[str, str]:
    """Return the valid options before the first word that is none: the script's name, or the rest of a value."""
    line, wrapped = origin.submit_line, job.script.partition(_WRAPPED)[2].removesuffix("\n")
    # Slurm keeps these two values whole elsewhere, so their spaces need not hide the options after them.
    for spellings, value in (
        (("--wrap=", "--wrap "), wrapped),
        (("--job-name=", "--job-name ", "-J ", "-J"), job.name),
    ):
        for spelling in spellings if value else ():
            line = f"{line} ".replace(f" {spelling}{value} ", " ", 1)
    words = line[:_MAX_LINE].split()[1:]
    line = " ".join(["#SBATCH", *map(quote, words)])
    found, position = {}, len("#SBATCH")
    for option in read_header(line).components[0]:
        may_hold_the_script = not option.is_known and len(option.words) > 1
        if option.words[0].start > position + 1 or option.name == "wrap" or may_hold_the_script:
            break
        position = option.words[-1].end
        if option.name not in _NOT_COPIED and option_rules.is_valid(option):
            found[option.name] = option.value
    return found
