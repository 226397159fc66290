"""Finds the arguments and variables that a script needs, and that a job from the portal does not have."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from django.utils.translation import gettext as _

from jobs.checks import literal_values, optional_arguments, work
from jobs.checks.commands import MARK, UNKNOWN, text_of
from jobs.checks.dry_run import FOR_EXTRAS, DryRun
from jobs.checks.expanding import OWN_FILE, OWN_FOLDER, Gap, plain
from jobs.checks.problem import NOTE, WARNING, Draft, Fix, Problem, once
from schedulers.slurm import render, values

MAX_NAMES = 100
_NAME = r"[A-Za-z_]\w{0,80}"
# The shell, Slurm or a site sets these.
_GIVEN = re.compile(
    r"(?:SLURM|SBATCH|BASH|ZSH|CUDA|GPU_DEVICE|ROCR|MAMBA|OMPI|PMI|LMOD|MODULE|EB|XDG|LC_|LD_|PORTAL_).*"
    r"|CONDA(?:_(?:PREFIX.*|EXE|PYTHON_EXE|DEFAULT_ENV|SHLVL))?"
    r"|(?:.*_)?(?:USER|USERNAME|HOST|HOSTNAME|CLUSTER)|.*(?:HOME|SCRATCH|TMP).*"
    r"|PWD|OLDPWD|UID|EUID|PPID|RANDOM|SECONDS|LINENO|LOGNAME|SHELL|IFS|LANG|OPTARG|OPTIND|REPLY|PIPESTATUS|FUNCNAME"
    r"|WORK|WRKDIR|PROJECT|STORE|DATA|PATH|DISPLAY|TERM|OSTYPE|VIRTUAL_ENV|EPOCH(?:SECONDS|REALTIME)|_|(?i:\w+_proxy)"
    r"|SHLVL|GROUPS|SRANDOM|MACHTYPE|HOSTTYPE|SHELLOPTS|nnUNet_\w+"
)
_SECRET = re.compile(r"(?:[A-Z0-9_]{1,40}_)?(?:API_?KEY|ACCESS_KEY|TOKEN|SECRET|PASSWORD)|(?:WANDB|OPENAI)_KEY")
# A message that only names the profile does not read it.
_READS_PROFILE = re.compile(r"#!.* (?:-[a-z]*[li]|--login)|(?!\s*echo |.*:\?)[^#]*(?:bashrc|zshrc|[._]z?profile\b)")
_MAY_ADD_LIBRARIES = re.compile(r"(?:module|ml|spack|conda|mamba|micromamba) |(?:source|\.) (?!\S*/bin/activate\"?$)")
# A profile or a module may set these, so they count as missing only where the script itself says that it needs them.
_MAY_BE_GIVEN = re.compile(
    r"(?:OMP|MPI|NCCL|HF_|APPTAINER|SINGULARITY|CONDA|WANDB).*|CC|CXX|FC|.*(?:SECRET|PASS|PASSWORD)"
    r"|.*(?:DIR|PATH|ROOT|WORK|DATA|TEMP|PROJ|STORE|USER|HOST|PREFIX|FLAGS|OPTS|ARGS|KEY|TOKEN|EXTRA|MAIL).*"
)
# These differ from one experiment to the next, so no profile sets them.
_OF_ONE_RUN = re.compile(
    r"(?:\w+_)?(?:MODEL|CONFIG|CKPT|CHECKPOINT|INPUT|OUT|OUTPUT|SAVE|EXP|RUN|LOG|RESULTS?)_?(?:DIR|PATH|FOLDER)"
    r"|DATASET(?:_NAME)?|MODEL_NAME_OR_PATH"
)
# No site knows these, but a person's own profile may.
_OF_ONE_PROJECT = re.compile(
    r"(?:\w+_)?(?:PROJECT|REPO|CODE|SCRIPTS?)_(?:DIR|ROOT|PATH)|DATA_(?:DIR|ROOT|PATH)|CONDA_ENV"
)
# Slurm sets only the name on the right.
_MISSPELT = {f"SLURM_{name}": "SLURM_ARRAY_TASK_ID" for name in ("ARRAY_TASKID", "ARRAY_ID", "TASK_ID", "ARRAY_TASK")}
_MISSPELT |= {"SLURM_SUBMITDIR": "SLURM_SUBMIT_DIR", "SLURM_JOBNAME": "SLURM_JOB_NAME", "SLURM_NTASK": "SLURM_NTASKS"}
_MISSPELT |= dict.fromkeys(("SLURM_CPU_PER_TASK", "SLURM_CPUS_PER_TASKS"), "SLURM_CPUS_PER_TASK")
_SET_BY_OPTION = {
    f"SLURM_ARRAY_{name}": ("array",) for name in ("TASK_ID", "JOB_ID", "TASK_COUNT", "TASK_MIN", "TASK_MAX")
}
_SET_BY_OPTION |= {
    f"SLURM_{option.upper().replace('-', '_')}": (option,)
    for option in ("gpus", "gpus-per-node", "gpus-per-task", "ntasks-per-node", "mem-per-cpu", "cpus-per-task")
}
_TASK_OPTIONS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task")
# What comes before a word shows that the command cannot do without it.
_TAKES_A_VALUE = re.compile(
    r"(?:(?<!\S)(?:--[\w.-]+[= ]\S*|-(?!j )[a-z]{1,2} |python[\d.]* (?:-u )?|activate )|\.(?:py|sh) .* \""
    r"|(?:\.py|\.sh| -m \S+) (?:[^\s-]\S* ){0,9}|(?:\.py|\w=\S+) +[+a-z][\w.]*=\S*"
    r"|^(?:cd|mkdir(?: -p)?|source|git checkout) |^< \S*)\"?$"
)
_STARTS_A_PROGRAM = re.compile(
    r"(?:^|(?<![\w.-])(?:python[\d.]*|torchrun|deepspeed|accelerate launch|srun|mpirun|bash|eval|exec|time|uv run)"
    r"(?: +-\S+(?: \d+)?)* +(?:[\w./-]+/)?| exec .*\.sif )\"?$"
)
_A_PROGRAM = re.compile(r" +(?:-\S+(?: \d+)? +)*(?:python|srun|torchrun|\./|\S+\.py(?!\S))")
_BEFORE_AN_IMAGE = re.compile(
    r"(?:apptainer|singularity) (?:exec|run)(?: +(?:-B|--bind|--env|--overlay|--pwd) [^\s-]\S*| +-\S+)* +\"?$"
)
_NEEDS_THE_ARGUMENTS = re.compile(r" (?:-c|--config|--cfg) \"?$")
# A job works with a part of such a name left out.
_LABEL = r"(?:run|exp|job|wandb|rdzv)[\w.-]*(?:id|name)|(?:out|output|save|log|results?)(?:[_-]?(?:dir|path|file))?"
_REMARK = r"tags?|suffix|postfix|notes?|comment|desc(?:ription)?|wandb[_-](?:group|tags|notes)"
_BEFORE_A_LABEL = re.compile(
    rf"(?i)(?:> | -o |^mkdir .*?|--(?:{_LABEL}|{_REMARK})[= ]|(?<![^\s.])(?:{_LABEL}|{_REMARK})="
    r"|^export \w*(?:port|tmp|tmpdir|cache|cache_dir|wandb_name)=)(?P<start>\S*)$"
)
_MAY_BE_EMPTY = re.compile(rf"(?i)--(?:(?:run|exp|job|wandb|rdzv)[\w-]*(?:id|name)|{_REMARK}|resume)(?:=|[= ]\")$")
_JOB_AND_TASK = re.compile(r"JOB_?ID\}?[_.-]SLURM_ARRAY_TASK_ID")  # Together they only make a name unique.
# Beside a job's program, these only report or tidy. Without a value, the second kind fails.
_ASIDE = re.compile(r"(?:ls|d[uf]|tail|head|rm(?! -\w*r)|\S*(?:mail|notify|slack|discord|telegram)[^\s/]*) ")
_FAILS_ASIDE = re.compile(r"(?:mv|stat|sleep|nvidia-smi) ")
_HOLDS_OPTIONS = re.compile(rf"""(?<![\w-])({_NAME})\+?=\(?["']? ?(?:--?[a-z]|[+a-z][\w.]{{0,80}}=)""")


def check(draft: Draft) -> Iterator[Problem]:
    run, found = follow(draft, {}), dict[str, Problem]()
    for gap, line, severity in sorted(_Judge(draft, run).missing(), key=lambda missing: missing[2] == NOTE):
        key = "#" if gap.name.isdecimal() else gap.name
        if key not in found and len(found) < MAX_NAMES and not gap.entries:
            found[key] = _problem(draft, run, gap, line, severity)
    yield from found.values()
    yield from _tasks_past_the_list(draft)
    yield from _csh_arguments(draft)
    yield from literal_values.check(draft)


def follow(draft: Draft, known: dict[str, str]) -> DryRun:
    """Follow the script with the variables that its job has, of which the `known` ones have these values."""
    exported = set(re.findall(r"(\w+)=", draft.request.text("export"))) | set(render.secrets_in(draft.text))
    reads_profile = _reads_profile(draft)
    has_libraries = reads_profile or render.CONTAINED in draft.text or "--container-image" in draft.text
    has_libraries |= any(_MAY_ADD_LIBRARIES.match(command.source) for command in draft.shell.commands[:200])

    def is_given(name: str) -> bool:
        if name == "LD_LIBRARY_PATH":
            return has_libraries or name in exported or name in draft.inherited
        return name in exported or _is_given(draft, name) or bool(reads_profile and _SECRET.fullmatch(name))

    if "zsh" in draft.lines[0]:  # There it does not name the script.
        known = known | {"BASH_SOURCE": UNKNOWN}
    return DryRun(draft.shell.root, is_given, "".join(re.findall(r" -([a-z]+)", draft.lines[0][:200])), known)


@once
def _reads_profile(draft: Draft) -> bool:
    return any(_READS_PROFILE.match(line[:200]) for line in draft.lines[:500])


def may_be_inherited(draft: Draft, problem: Problem) -> bool:
    """Say whether the person's profile may export the missing variable. A job is sent from a login shell."""
    is_passed_on = "ALL" in (draft.request.text("export") or "ALL").upper().split(",")
    is_missing = problem.code == "unset-variable" and problem.holds_back
    return is_missing and is_passed_on and problem.subject.isupper() and not problem.subject.startswith("SLURM_")


def _is_given(draft: Draft, name: str) -> bool:
    if options := _options_that_set(name):
        return any(option in draft.request for option in options)
    if name.startswith(("PBS_", "LSB_", "SGE_")):
        return bool(draft.request.foreign_line)
    return name in draft.inherited or (name not in _MISSPELT and bool(_GIVEN.fullmatch(name[:100])))


def _options_that_set(name: str) -> tuple[str, ...]:
    return _TASK_OPTIONS if name in ("SLURM_NTASKS", "SLURM_NPROCS") else _SET_BY_OPTION.get(name, ())


class _Judge:
    """Says how much each value matters that a dry run has found missing."""

    def __init__(self, draft: Draft, run: DryRun) -> None:
        self.draft, self.run, self.reads_profile = draft, run, _reads_profile(draft)
        self.has_program, self.stops_on_error = bool(work.programs(draft)), work.stops_on_error(draft, len(draft.lines))
        loads = [command.source for command in draft.shell.commands[:200] if command.name in ("module", "ml")]
        self.modules = set(re.findall("[A-Z]{3,}", " ".join(loads).upper())) - {"MODULE", "LOAD"}
        self.has_module = bool(loads)
        text = text_of(draft.shell.root)
        self.holds_options = set(_HOLDS_OPTIONS.findall(text))
        never_read = run.first_set.keys() - set(re.findall(r"(?:\$\{?|export )(\w+)", text))
        self.never_read = set(map(_squashed, never_read))

    def missing(self) -> Iterator[tuple[Gap, int, str]]:
        """Yield each missing value that matters, with the line to show and a severity."""
        run = self.run
        for gap in run.strict_reads:
            is_nobodys = _SECRET.fullmatch(gap.name) or (gap.name == "PYTHONPATH" and not self.has_module)
            if is_nobodys or gap.name == "LD_LIBRARY_PATH" or not self._is_in_doubt(gap):
                yield gap, gap.line, WARNING
        if run.stop:
            yield run.stop[1], run.stop[0], NOTE if self._is_a_modules(run.stop[1].name) else WARNING
        for use in run.uses[:1000]:
            for found in islice(MARK.finditer(use.text), 50):
                gap = run.gap(found[0])
                if not use.is_certain and (gap.name == OWN_FOLDER or gap.name in run.examined):
                    continue  # It is a fallback, has one, or is used only if it passes a test.
                before = plain(use.text[max(found.start() - 200, 0) : found.start()])
                severity = self._severity(gap, before, plain(use.text[found.end() : found.end() + 200]))
                if (
                    severity == WARNING
                    and not gap.name.startswith(("SLURM_", "#", "0"))
                    and self._is_optional(gap, use.text, found.start())
                ):
                    severity = NOTE
                if severity:
                    yield gap, gap.line, severity

    def _is_optional(self, gap: Gap, command: str, at: int) -> bool:
        before, after = plain(command[:at]), plain(command[at:])
        return optional_arguments.is_optional(self.draft, gap, before, after)

    def _is_set_too_late(self, gap: Gap) -> bool:
        return self.run.first_set.get(gap.name, 0) > gap.line

    def _is_the_scripts_own(self, name: str) -> bool:
        """Return whether nothing but the script itself would set the variable."""
        is_misspelt = name not in self.run.first_set and _squashed(name) in self.never_read
        is_of_the_project = _OF_ONE_PROJECT.fullmatch(name) and not self.reads_profile
        return bool(is_misspelt or is_of_the_project or _OF_ONE_RUN.fullmatch(name))

    def _is_in_doubt(self, gap: Gap) -> bool:
        name = gap.name[:100]
        if self._is_the_scripts_own(name) or name.startswith(("SLURM_", "PBS_")):
            return False
        if self._is_set_too_late(gap) and not re.search("PATH|FLAGS", name):
            return False
        return self._is_a_modules(name) or bool(_MAY_BE_GIVEN.fullmatch(name))

    def _is_a_modules(self, name: str) -> bool:
        words = name[:100].split("_")  # The module OpenFOAM sets FOAM_BASH.
        is_named_so = any(word in module for word in words if len(word) > 3 for module in self.modules)
        return self.has_module and (name == "SIF" or is_named_so or not self.modules.isdisjoint(words))

    def _is_aside(self, command: str) -> bool:
        return self.has_program and bool(
            _ASIDE.match(command) or (_FAILS_ASIDE.match(command) and not self.stops_on_error)
        )

    def _severity(self, gap: Gap, whole_before: str, after: str) -> str | None:
        """Say how much it matters that a command has nothing between the two texts."""
        name, before = gap.name[:100], whole_before.rstrip(UNKNOWN)
        is_only_passed_on = before.startswith(("export ", "<< "))
        if name in (OWN_FILE, OWN_FOLDER):
            return WARNING if name == OWN_FOLDER and not is_only_passed_on else None
        is_word = before[-1:] == " " and after[:1] in ("", " ")  # The command simply has one word fewer.
        option = re.search(r"(?<!\S)-(?:-|(?=\w{3}))([\w-]+) $", before) if is_word else None
        is_options_value = bool(option and option[1].replace("-", "_").lower() == name.lower())
        is_program = (after in ("", '"') or after.startswith(" --")) and bool(_STARTS_A_PROGRAM.search(before))
        if name == "#" and not before.strip('"') and work.programs_after(self.draft, gap.line):
            return None  # With no arguments "$@" runs nothing, and the script goes on to its own work.
        if gap.is_blank or name in self.run.optional:
            is_program |= before.endswith("; ") and not after  # It ends the text that bash -c is given.
            is_needed = name == "#" and (
                is_program or bool(_NEEDS_THE_ARGUMENTS.search(before) and not after.strip('"'))
            )
            is_needed |= is_options_value and not FOR_EXTRAS.fullmatch(name)
            return WARNING if is_needed else None
        if is_word and not (is_options_value or is_program) and name in self.holds_options:
            return None  # Some branch puts options in it.
        is_harmless = _is_in_a_label(whole_before, after) or self._is_aside(before)
        if name in ("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_JOB_ID") and _JOB_AND_TASK.search(self._line(gap)):
            return None
        if name == "SLURM_ARRAY_TASK_ID":
            return None if is_harmless else WARNING
        if name.isdecimal() or gap.entries:
            return NOTE if is_harmless else WARNING
        if is_only_passed_on:
            return None
        if self._is_in_doubt(gap):
            return NOTE if _TAKES_A_VALUE.search(before) and "PATH" not in name else None
        holds_extras = FOR_EXTRAS.fullmatch(name) or optional_arguments.SWITCH.fullmatch(name)
        is_harmless = is_harmless or (is_word and bool(holds_extras) and not (option or is_program))
        # Any other module may name an image of its own.
        is_image = _BEFORE_AN_IMAGE.search(before) and self.modules <= {"APPTAINER", "SINGULARITY", "PURGE"}
        is_program |= bool(is_image) and after[:1] in ' "'
        if not is_harmless and (is_program or self._is_needed(gap, before, after)):
            return WARNING
        return None if _options_that_set(name) else NOTE

    def _line(self, gap: Gap) -> str:
        """Return the line of a gap, without the signs around its variables."""
        return re.sub('[${"]', "", self.draft.lines[gap.line - 1][:2000])

    def _is_needed(self, gap: Gap, before: str, after: str) -> bool:
        if self._is_set_too_late(gap):
            return True
        if _STARTS_A_PROGRAM.search(before) and _A_PROGRAM.match(after) and not re.search(r" -\S+ $", before):
            return False  # The program is there, and the gap is only for something to start it with.
        is_root = (after[:1] == "/" and before[-1:] in ' ="') or before in ("cd ", 'cd "')
        if gap.name.isupper() and is_root and not gap.name.startswith(("SLURM_", "PBS_")):
            return self._is_the_scripts_own(gap.name[:100])  # Sites name their file systems so.
        return bool(_TAKES_A_VALUE.search(before)) or not gap.name.isupper()


def _squashed(name: str) -> str:
    return name.replace("_", "").lower()


def _is_in_a_label(before: str, after: str) -> bool:
    """Return whether the gap is in a name for the job's output, of which enough is left."""
    label = _BEFORE_A_LABEL.search(before)
    is_part = label and (label["start"].strip('"') or re.match(r"[\w.]", after))
    return bool(is_part or (_MAY_BE_EMPTY.search(before) and not after.startswith("/")))


def _problem(draft: Draft, run: DryRun, gap: Gap, line: int, severity: str) -> Problem:
    name, fix = gap.name[:80], None
    if name == OWN_FOLDER:
        return _own_folder_problem(draft, line)
    if name == "#":
        message = _("The script needs arguments here, and the portal passes none. Write the values in.")
        return Problem("script-argument", severity, line, message)
    if name.isdecimal():
        message = _("The portal passes a script no arguments, so $%s is empty. Write the value here.") % name
        return Problem("script-argument", severity, gap.line, message)
    if name == "SLURM_ARRAY_TASK_ID":
        message = _("The job is no array, so $SLURM_ARRAY_TASK_ID is empty. Add a line such as #SBATCH --array=0-4.")
        return Problem("no-array", severity, line, message)
    if options := _options_that_set(name):
        message = _("Slurm sets $%(name)s only for a job that asks for --%(option)s.")
        message %= {"name": name, "option": options[0]}
        if name == "SLURM_CPUS_PER_TASK" and "cpus-per-gpu" not in draft.request:
            fix = draft.set_options(_("Ask for one core"), {"cpus-per-task": "1"})
    elif meant := _MISSPELT.get(name):
        message = _("Slurm sets no $%(name)s. Its name is $%(meant)s.") % {"name": name, "meant": meant}
        fix = _rename(draft, line, name, meant)
    elif name.startswith(("PBS_", "LSB_", "SGE_")):
        message = _("$%s comes from another scheduler, and Slurm as a rule leaves it empty.") % name
        if "WORKDIR" in name:
            fix = draft.replace_word(_("Use $SLURM_SUBMIT_DIR"), line, name, "SLURM_SUBMIT_DIR")
    elif _SECRET.fullmatch(name) and run.first_set.get(name, gap.line) == gap.line and _is_read(draft, gap):
        message = _("The script needs $%s, and nothing gives it. Store it on the Secrets page, and give it to the job.")
        message %= name
        reading = render.SECRET.format(name)
        fix = draft.insert_line(_("Read my secret %s") % name, draft.request.header_lines + 1, reading)
        fix = replace(fix, is_guess=True)
    elif run.stop == (line, gap):
        message = _("The script goes no further unless $%s has a value, and the portal passes it none. Set it above.")
        message %= name
    elif gap.is_blank:
        message = _("$%s is left empty, so the option that takes it gets no value. Write the value here.") % name
    elif run.first_set.get(name, 0) > line:
        message = _("$%s is used here before the script has set it.") % name
    elif gap in run.strict_reads:
        message = _("After set -u, the script stops here if $%(name)s is not set. Set it, or write ${%(name)s:-}.")
        message %= {"name": name}
    else:
        message = _("Nothing in the script sets $%s, so it is empty unless your profile or a module sets it.") % name
        known = sorted(run.first_set.keys() - {name})[: 5 * MAX_NAMES]
        close = [other for other in known if _squashed(other) == _squashed(name)]
        for meant in (close or difflib.get_close_matches(name, known, n=1, cutoff=0.85))[:1]:
            fix = _rename(draft, line, name, meant)
    return Problem("unset-variable", severity, line, message, fix, name)


def _rename(draft: Draft, number: int, name: str, meant: str) -> Fix | None:
    line, count = re.subn(rf"(\$\{{?){re.escape(name)}\b", rf"\g<1>{meant}", draft.lines[number - 1])
    return draft.replace_line(_("Change it to %s") % f"${meant}", number, line) if count else None


def _is_read(draft: Draft, gap: Gap) -> bool:
    """Return False if the line only empties the variable, as with NAME=."""
    return "$" in draft.lines[gap.line - 1]


def _own_folder_problem(draft: Draft, number: int) -> Problem:
    message = _(
        "A job runs a copy of its script from Slurm's own folder, so none of your files lie beside it. "
        "Use $SLURM_SUBMIT_DIR, or a full path."
    )
    line = draft.lines[number - 1]
    corrected = re.sub(r"""\$\(dirname ("?)\$(?:0|\{0\}|\{BASH_SOURCE\[0\]\})\1\)""", "${SLURM_SUBMIT_DIR}", line)
    fix = draft.replace_line(_("Use the folder that the job starts in"), number, corrected)
    return Problem("script-folder", WARNING, number, message, fix if corrected != line else None)


def _csh_arguments(draft: Draft) -> Iterator[Problem]:
    """Find an argument in a csh script, of which no more is read."""
    if re.match(r"#!.*\bt?csh\b", draft.lines[0][:200]) and "$#" not in draft.text:
        for number, line in enumerate(draft.lines[:500], start=1):
            if re.match(r"(?!\s*echo)[^#']*\$\{?(?:[1-9]|argv\[)", line[:2000]):
                message = _("The script needs arguments here, and the portal passes none. Write the values in.")
                yield Problem("script-argument", WARNING, number, message)
                return


def _tasks_past_the_list(draft: Draft) -> Iterator[Problem]:
    """Follow the last task of an array, to find a list of settings that ends before it."""
    if not draft.request.text("array") or "=(" not in draft.text or "zsh" in draft.lines[0]:  # Its lists start at 1.
        return
    last = max(tasks[-1] for tasks in values.array_tasks(draft.request.text("array")))
    run = follow(draft, {"SLURM_ARRAY_TASK_ID": str(last)})
    for gap, line, severity in _Judge(draft, run).missing():
        if gap.entries and severity == WARNING and run.stop != (line, gap):  # A stop here is a guard.
            message = _(
                "The list %(name)s has entries 0 to %(end)d, so task %(last)d of the array gets an empty value."
            )
            message %= {"name": gap.name[:80], "end": gap.entries - 1, "last": last}
            yield Problem("array-past-list", WARNING, draft.line_of("array"), message)
            return
