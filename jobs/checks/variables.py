"""Finds variables that are empty in a job, because they are set only at a prompt, by another scheduler or nowhere."""

import difflib
import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks.commands import Variable
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

MAX_NAMES = 100
_NAME = r"[A-Za-z_]\w{0,80}"
_ASSIGNED = re.compile(rf"(?<![\w-])({_NAME})(?:\[[^]\n]{{0,80}}\])?\+?=|\b(?:for|select) +({_NAME})")
_ASSIGNS_ITS_WORDS = re.compile(r"(?:\b(?:read|readarray|mapfile|getopts|let|local|declare|printf -v) |(?<!\$)\(\().*")
_TESTED = re.compile(
    r"""(?:-[zn] +"?\$\{?|-v +)(\w+)|\$(#)|\$\{(\w+):?[-=+]|\$\{?(\w+)\}?"? +[!=]=? |case +"?\$\{?(\w+)"""
)
# A shell, a profile, a module or a site usually sets these.
_INHERITED = re.compile(
    r"(?:SLURM|SBATCH|BASH|CUDA|GPU_DEVICE|ROCR|CONDA|MAMBA|OMP|MPI|OMPI|PMI|NCCL|LMOD|MODULE|EB|XDG|LC_|LD_|HF_|WANDB|APPTAINER).*"
    r"|.*(?:DIR|PATH|HOME|ROOT|SCRATCH|WORK|DATA|TMP|TEMP|PROJ|STORE|USER|HOST|PREFIX|FLAGS|OPTS|ARGS|KEY|TOKEN).*"
    r"|.*(?:SECRET|PASS|EXTRA).*"
    r"|PWD|OLDPWD|UID|EUID|PPID|RANDOM|SECONDS|LINENO|LOGNAME|SHELL|IFS|LANG|OPTARG|OPTIND|REPLY|PIPESTATUS|FUNCNAME"
    r"|DISPLAY|OSTYPE|VIRTUAL_ENV|CC|CXX|FC|_|(?i:\w+_proxy)"
)
_SETS_ONLY_PATHS = re.compile(r"activate|(?:conda|mamba)(?:\.sh| shell)")
_OWN_FOLDER = re.compile(
    r"""(?:dirname|realpath|readlink -\w+)(?: --)? +"?\$\{?(?:0|BASH_SOURCE)|\$\{(?:0|BASH_S\S+)%"""
)


def check(draft: Draft) -> Iterator[Problem]:
    text = "\n".join(_without_comments(draft))
    assigned = {name for found in _ASSIGNED.findall(text) for name in found}
    assigned |= {name for found in _ASSIGNS_ITS_WORDS.findall(text) for name in re.findall(r"(?<![\w${])\w+", found)}
    assigned |= set(re.findall(r"(\w+)=", draft.request.text("export")))
    optional, uses = _optional(text), dict[str, Variable]()
    for use in draft.shell.variables:
        line = draft.lines[use.line - 1]
        is_only_shown = re.fullmatch(r"\s*(?:echo|printf) [^|]*", line)
        if use.name not in assigned and use.name not in optional and not is_only_shown:
            uses.setdefault(use.name, use)
    yield from _own_folder_problems(draft, text)
    arguments = [use for name, use in uses.items() if name.isdigit() and name != "0" and not use.is_in_function]
    if arguments and "#" not in optional and not re.search(r"\bset (?:--|[^-+])", text):
        yield from _argument_problems(draft, arguments, optional)
    for command in draft.shell.commands:
        if (
            re.search(r"""(?:^|\bpython[\d.]*(?: -u)? |^srun(?: -\S+)* )"?\$[@*]"?$""", command.source)
            and "()" not in text
        ):
            message = _("The portal passes a script no arguments, so there is no program to run. Name it here.")
            yield Problem("script-argument", WARNING, command.line, message)
    for use in [use for name, use in uses.items() if not name.isdigit()][:MAX_NAMES]:
        if problem := _scheduler_problem(draft, use) or _unset_problem(draft, use, assigned):
            yield problem


def _without_comments(draft: Draft) -> Iterator[str]:
    for line in draft.lines[: len(draft.shell.code)]:
        yield "" if line.lstrip().startswith("#") else line[:2000]


def _optional(text: str) -> set[str]:
    """Return the names that the script can do without: it has a default for them, or tests them and goes on."""
    names = set()
    for found in _TESTED.finditer(text):
        branch = re.split(r"[;\n][ \t]*(?:fi|else|elif|do|esac)\b", text[found.end() : found.end() + 600], maxsplit=1)[
            0
        ]
        if found[3] or found[0].startswith("-n") or not re.search(r"\b(?:exit|usage)\b", branch):
            names.add(next(filter(None, found.groups())))
    return names


def _own_folder_problems(draft: Draft, text: str) -> Iterator[Problem]:
    if re.search(r"SLURM_SUBMIT_DIR|scontrol show job", text):  # The script knows that it may be a copy.
        return
    for use in draft.shell.variables:
        line = draft.lines[use.line - 1][:2000]
        if use.name in ("0", "BASH_SOURCE") and _OWN_FOLDER.search(line):
            message = _(
                "A job runs a copy of its script from Slurm's own folder, so none of your files lie beside it. "
                "Use $SLURM_SUBMIT_DIR, or a full path."
            )
            corrected = re.sub(
                r"""\$\(dirname ("?)\$(?:0|\{0\}|\{BASH_SOURCE\[0\]\})\1\)""", "${SLURM_SUBMIT_DIR}", line
            )
            fix = draft.replace_line(_("Use the folder that the job starts in"), use.line, corrected)
            is_whole = corrected != line == draft.lines[use.line - 1]
            yield Problem("script-folder", WARNING, use.line, message, fix if is_whole else None)
            return


def _argument_problems(draft: Draft, uses: list[Variable], optional: set[str]) -> Iterator[Problem]:
    for use in uses:
        kept_as = re.match(r"""\s*(?:export )?(\w+)="?\$\{?\d""", draft.lines[use.line - 1])
        if not (kept_as and kept_as[1] in optional):
            message = _("The portal passes a script no arguments, so $%s is empty. Write the value here.") % use.name
            yield Problem("script-argument", WARNING, use.line, message)
            return


def _scheduler_problem(draft: Draft, use: Variable) -> Problem | None:
    if use.name == "SLURM_ARRAY_TASK_ID" and "array" not in draft.request:
        message = _("The job is no array, so $SLURM_ARRAY_TASK_ID is empty. Add a line such as #SBATCH --array=0-4.")
        return Problem("no-array", WARNING, use.line, message)
    if use.name == "SLURM_CPUS_PER_TASK" and "cpus-per-task" not in draft.request and _is_argument(draft, use):
        message = _("Slurm sets $SLURM_CPUS_PER_TASK only for a job that asks for --cpus-per-task.")
        fix = (
            None
            if "cpus-per-gpu" in draft.request
            else draft.set_options(_("Ask for one core"), {"cpus-per-task": "1"})
        )
        return Problem("unset-variable", WARNING, use.line, message, fix, use.name)
    if use.name.startswith(("PBS_", "LSB_", "SGE_")) and not draft.request.foreign_line:
        message = _("$%s comes from another scheduler, and Slurm as a rule leaves it empty.") % use.name
        fix = draft.replace_word(_("Use $SLURM_SUBMIT_DIR"), use.line, use.name, "SLURM_SUBMIT_DIR")
        return Problem("unset-variable", WARNING, use.line, message, fix if "WORKDIR" in use.name else None, use.name)
    return None


def _unset_problem(draft: Draft, use: Variable, assigned: set[str]) -> Problem | None:
    """Warn only where the name can hardly come from outside the script. In doubt, leave a note."""
    earlier = [command for command in draft.shell.commands if command.line <= use.line]
    loaded = [command.source for command in earlier if command.name in ("source", ".", "eval")]
    if _INHERITED.fullmatch(use.name) or not all(map(_SETS_ONLY_PATHS.search, loaded)):
        return None
    message = _("Nothing in the script sets $%s, so it is empty unless your profile or a module sets it.") % use.name
    close = difflib.get_close_matches(use.name, sorted(assigned)[: 5 * MAX_NAMES], n=1, cutoff=0.85)
    fix = draft.replace_word(_("Change it to %s") % f"${close[0]}", use.line, use.name, close[0]) if close else None
    is_needed = not use.name.isupper() or use.is_required or _is_argument(draft, use)
    return Problem("unset-variable", WARNING if is_needed else NOTE, use.line, message, fix, use.name)


def _is_argument(draft: Draft, use: Variable) -> bool:
    """Return whether the variable is the whole value of an option, or an argument of a Python program."""
    line = draft.lines[use.line - 1][:2000]
    return bool(re.search(rf"""(?:(?<!\S)--[\w-]+[= ]+|\.py (?:\S+ ){{0,9}})"?\$\{{?{use.name}\}}?"?(?!\S)""", line))
