"""Makes the checks that look on the login node, as the user, with one command."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from clusters.site import Cluster
from jobs.checks import body, environment_paths, inputs
from jobs.checks.commands import UNKNOWN, Command
from jobs.checks.problem import ERROR, NOTE, WARNING, Draft, Fix, Problem, nearest
from schedulers.shell import Result, software
from schedulers.slurm import filenames, values
from schedulers.slurm.render import shell_path
from schedulers.types import JobStatus, State

Run = Callable[..., Result]  # It has the signature of `accounts.credentials.run_once`.

_SHELL_FUNCTIONS = r"""
    say() { printf '%s\0' "$@"; }
    look() {
        if [[ -e $2 ]]; then
            [[ -z $3 || ! -f $2 ]] || say "text $1" "$(head -c 65536 -- "$2" | tr -d '\0')"
            [[ $3 != run || -x $2 ]] || say "plain $1" ""
            [[ $3 != write || -w $2 ]] || say "closed $1" ""
        elif [[ -d $(dirname -- "$2") ]]; then say "missing $1" "$(ls -A -- "$(dirname -- "$2")" | head -n 500)"
        else say "missing $1" ""; fi
    }
    enter() { cd -- "$2" 2>/dev/null || { [[ $2 == /* ]] && say "$1" "$2" || say "$1" "$PWD/$2"; exit; }; }
    unset CDPATH
"""


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    sources: dict[int, str] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)  # These are the names of the login shell's variables.


def check(draft: Draft, cluster: Cluster, *, as_user: str, folder: str, run: Run, asks_profile: bool) -> Findings:
    needed, folders, fixed = inputs.find(draft), dict(_output_folders(draft)), _fixed_outputs(draft, as_user)
    modules, activation = list(_module_steps(draft)), _activation(draft)
    on_host = (command for command in draft.shell.commands if command.is_certain and not command.is_contained)
    conda = next((command for command in on_host if command.words[0] == "conda"), None)
    chdir = draft.request.text("chdir")
    needs_login = bool(modules or conda or activation or asks_profile)
    if not (needed or folders or fixed or folder or chdir or needs_login) or re.search(r"^~|\$", chdir):
        return Findings()
    lines = [
        _SHELL_FUNCTIONS,
        *['say exported "$(compgen -e)"'] * asks_profile,
        f"enter no-folder {shlex.quote(folder or '.')}",
        f"enter no-chdir {shlex.quote(chdir or '.')}",
        'say folder "$PWD"',
    ]
    lines += [f"look {name} {shlex.quote(path)} write" for name, path in folders.items()]
    lines += [f'[[ ! -f {shlex.quote(path)} ]] || say "exists {name}" ""' for name, path in fixed.items()]
    for index, file in enumerate(needed):
        is_run = _is_run(draft, file)
        lines.append(f"look {index} {shell_path(file.path)} {'run' if is_run else 'read' * file.is_program}")
    lines += environment_paths.questions(draft)
    for index, (_command, words) in enumerate(modules):
        lines.append(f'module {shlex.join(words)} &>/dev/null || {{ say "module {index}" ""; unknown=1; }}')
    if conda or activation:
        name = shlex.quote(f"/{activation.words[2]}" if activation else "/")
        lines.append(software.DEFINE_CONDA_ENVIRONMENTS)
        lines += [software.FIND_CONDA] * (software.FIND_CONDA in draft.lines)
        lines.append('say conda "$(type -t conda)"; type conda &>/dev/null || unknown=1')
        lines.append(f"""found=$(conda_environments quick)
            [[ {name} == / || $found$'\\n' == *{name}$'\\n'* ]] || found=$(conda_environments)
            say environments "$found" """)
    lines.append(f'[[ -z $unknown ]] || say modules "$({software.LIST_MODULES})"')
    result = run(cluster, "\n".join(lines), as_user=as_user, login=needs_login)
    parts = result.text.split("\0")
    answers = dict(zip(parts[::2], parts[1::2], strict=False))
    known = software.module_names(answers.get("modules", ""))
    wrong_modules = list(_module_problems(draft, modules, answers, known))
    problems = [*_folder_problems(draft, folders, answers), *_file_problems(draft, needed, answers), *wrong_modules]
    problems += _overwriting_problems(draft, fixed, answers)
    problems += environment_paths.problems(draft, answers)
    if not wrong_modules and "conda" in answers:
        problems += _conda_problems(draft, conda, activation, answers, known)
    sources = {file.line: answers.get(f"text {index}", "") for index, file in enumerate(needed)}
    return Findings(problems, sources, set(answers.get("exported", "").split()))


def _is_run(draft: Draft, file: inputs.Input) -> bool:
    return any(command.words[0] == file.written for command in draft.shell.commands)


def _output_folders(draft: Draft) -> Iterator[tuple[str, str]]:
    folders = {posixpath.dirname(draft.request.text(name)): name for name in ("error", "output")}
    for folder, name in folders.items():
        if folder and not re.search(r"[%$\\]|^~|^/(dev|tmp)(/|$)", folder):
            yield name, folder


def _fixed_outputs(draft: Draft, user: str) -> dict[str, str]:
    """Return, by option, the files whose names do not change with the job's number. An array's first task counts."""
    request, found = draft.request, {}
    if request.text("open-mode").lower().startswith("a"):
        return {}
    task = str(values.array_tasks(request.text("array"))[0][0]) if request.text("array") else ""
    name = request.text("job-name") or "sbatch"
    jobs = [JobStatus(number, number, name, user, State.NEW, task=task) for number in "12"]
    for option in ("output", "error"):
        pattern = request.text(option)
        one, other = (filenames.expand(pattern, job) for job in jobs)
        if pattern and one == other and not re.search(r"[$\\]|%[0-9]*N|^~|^/(dev|tmp)/|^none$", pattern):
            found[option] = one
    return found


def _is_uncertain(command: Command) -> bool:
    """Return whether, after this command, the login node's answers may not hold for the job."""
    is_sourced = command.name in ("source", ".") and not re.search(r"/etc/profile|activate", command.source)
    return is_sourced or (body.is_module(command) and (UNKNOWN in command.words or not command.is_certain))


def _first_line_with(draft: Draft, pattern: str) -> int:
    numbers = (number for number, code in enumerate(draft.shell.code, start=1) if re.search(pattern, code))
    return next(numbers, len(draft.lines) + 1)


def _predictable_commands(draft: Draft) -> Iterator[Command]:
    last_line = _first_line_with(draft, r"\b(MODULEPATH|PATH)=")
    for command in draft.shell.commands:
        if _is_uncertain(command) or command.is_contained or command.line >= last_line:
            return
        yield command


def _module_steps(draft: Draft) -> Iterator[tuple[Command, list[str]]]:
    for command in [candidate for candidate in _predictable_commands(draft) if body.is_module(candidate)][:20]:
        verb, *names = command.words[1:] or [""]
        if command.name == "ml" and verb not in ("load", "purge", "use", "unload", "list", "av", "avail", "reset", ""):
            verb, names = "load", command.words[1:]
        if verb in ("load", "add"):
            yield from ((command, ["load", name]) for name in names[:20] if not name.startswith("-"))
        elif verb in ("use", "purge", "unload", "reset", "restore", "swap", "switch"):
            yield command, [verb, *names]


def _activation(draft: Draft) -> Command | None:
    last_line = _first_line_with(draft, "CONDA_ENVS")
    for command in draft.shell.commands:
        if "create" in command.words or command.is_contained or command.line >= last_line:
            return None
        if command.name in ("conda", "source") and command.words[1:2] == ["activate"] and len(command.words) == 3:
            is_named = re.fullmatch(r"[\w.+-]+", command.words[2]) and command.words[2] != "base"
            is_intact = "<" not in draft.lines[command.line - 1]
            return command if is_named and is_intact and command.is_certain else None
    return None


def _folder_problems(draft: Draft, folders: dict[str, str], answers: dict[str, str]) -> Iterator[Problem]:
    for key, line in (("no-folder", 1), ("no-chdir", draft.line_of("chdir"))):
        if path := answers.get(key):
            message = _("The folder %s does not exist on the cluster, or is closed to you.") % path
            yield Problem("no-working-folder", ERROR, line, message, Fix(_("Make the folder"), make_folder=path))
    for name, folder in folders.items():
        path = posixpath.join(answers.get("folder", ""), folder)
        if f"missing {name}" in answers:
            message = _("The folder %s does not exist. Many clusters then fail the job, with no log to say why.") % path
            fix = Fix(_("Make the folder"), make_folder=path)
            yield Problem("no-output-folder", WARNING, draft.line_of(name), message, fix, name)
        elif f"closed {name}" in answers:
            message = _("You cannot write in %s, so the job would fail with no log. Choose another folder.") % path
            yield Problem("closed-output-folder", WARNING, draft.line_of(name), message, None, name)


def _overwriting_problems(draft: Draft, fixed: dict[str, str], answers: dict[str, str]) -> Iterator[Problem]:
    if existing := [path for name, path in fixed.items() if f"exists {name}" in answers]:
        path, first = posixpath.join(answers.get("folder", ""), existing[0]), next(iter(fixed))
        number = "-%A" if "array" in draft.request else "-%j"
        changes = {option: number.join(posixpath.splitext(draft.request.text(option))) for option in fixed}
        message = _("%s exists, and this job would write over it. With the job's number in its name, both are kept.")
        fix = draft.set_options(_("Change it to %s") % changes[first], changes)
        yield Problem("output-exists", NOTE, draft.line_of(first), message % path, fix)


def _file_problems(draft: Draft, needed: list[inputs.Input], answers: dict[str, str]) -> Iterator[Problem]:
    for index, file in enumerate(needed):
        start = "" if file.path.startswith("~") else answers.get("folder", "")
        path = posixpath.normpath(posixpath.join(start, file.path))
        if (siblings := answers.get(f"missing {index}")) is not None:
            name = posixpath.basename(file.written)
            meant = nearest(name, siblings.splitlines())
            meant = file.written.removesuffix(name) + meant if re.fullmatch(r"[\w.+-]+", meant) else ""
            message, fix = _("%s does not exist. Upload it under Files, or correct the path.") % path, None
            if meant:
                message = _("%(path)s does not exist. Did you mean %(meant)s?") % {"path": path, "meant": meant}
                fix = draft.replace_word(_("Use %s") % meant, file.line, file.written, meant)
            elif not file.is_program and file.path.rstrip("/").endswith("results"):
                fix = Fix(_("Make the folder"), make_folder=path)
            yield Problem("missing-file", WARNING, file.line, message, fix, file.written)
        elif path.endswith(".sh") and re.search(r"\r$", answers.get(f"text {index}", ""), re.MULTILINE):
            message = _("%s has Windows line ends, which bash cannot run. Edit it under Files and untick CRLF.") % path
            yield Problem("called-script-crlf", WARNING, file.line, message, None, file.written)
        elif _is_run(draft, file) and (first := re.match(r"#!(.*)\r\n", answers.get(f"text {index}", ""))):
            # Python reads CRLF. Linux does not, and takes the CR for part of the interpreter's name.
            message = _("%s has Windows line ends, so it cannot be started by its name alone.") % path
            python, fix = re.fullmatch(r" *(?:/usr/bin/env +)?([\w./-]*python[\d.]*(?: -\w+)?) *", first[1]), None
            if python and draft.lines[file.line - 1].count(file.written) == 1:
                label = _("Run it with %s") % python[1]
                fix = draft.replace_word(label, file.line, file.written, f"{python[1]} {file.written}")
            yield Problem("called-script-crlf", WARNING, file.line, message, fix, file.written)
        elif f"plain {index}" in answers and "chmod" not in draft.text:
            message = _("%s is not marked as executable. Run chmod +x on it first.") % path
            fix = draft.insert_line(_("Add chmod +x"), file.line, f"chmod +x {shell_path(file.written)}")
            yield Problem("not-executable", WARNING, file.line, message, fix, file.written)


def _module_problems(
    draft: Draft, steps: list[tuple[Command, list[str]]], answers: dict[str, str], known: list[str]
) -> Iterator[Problem]:
    for index, (command, words) in enumerate(steps):
        if f"module {index}" not in answers or words[0] != "load":
            continue
        name, fix = words[1], None
        family = [module for module in known if module.lower().partition("/")[0] == name.lower().partition("/")[0]]
        meant = nearest(name, family or known) or next(reversed(family), "")
        if name in known:
            message = _("The module %s cannot be loaded here. It may clash with another, or need one first.") % name
        elif meant:
            message = _("There is no module %(name)s. The nearest is %(meant)s.") % {"name": name, "meant": meant}
            fix = draft.replace_word(_("Use %s") % meant, command.line_of(name), name, meant)
        else:
            message = _("There is no module %s. The Software page lists those that there are.") % name
        yield Problem("unknown-module", WARNING, command.line_of(name), message, fix, name)


def _conda_problems(
    draft: Draft, first: Command | None, activation: Command | None, answers: dict[str, str], modules: list[str]
) -> Iterator[Problem]:
    if first in list(_predictable_commands(draft)) and first and not answers["conda"]:
        module = software.provider(modules, "conda")
        message, fix = _("The cluster has no conda command."), None
        if module:
            message = _("The cluster has no conda command until its module is loaded.")
            fix = draft.insert_line(_("Load %s") % module, first.line, f"module load {module} || exit")
        yield Problem("no-conda", WARNING, first.line, message, fix)
    elif answers["conda"] == "file" and (command := body.unhooked_activation(draft)):
        yield body.missing_hook(draft, command)
    names = [posixpath.basename(path) for path in answers.get("environments", "").splitlines()]
    if activation and answers["conda"] and (name := activation.words[2]) not in names:
        message, fix = _("You have no conda environment %s. Make one on the Software page.") % name, None
        if meant := nearest(name, (known for known in names if re.fullmatch(r"[\w.+-]+", known))):
            message = _("You have no conda environment %(name)s. The nearest is %(meant)s.")
            message %= {"name": name, "meant": meant}
            fix = draft.replace_word(_("Use %s") % meant, activation.line, name, meant)
        yield Problem("unknown-environment", WARNING, activation.line, message, fix)
