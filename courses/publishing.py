"""Refuse to publish an assignment that would work for its author and fail for students."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import User
from courses import carrying_over
from courses.models import Assignment, Course, Member
from jobs import importing
from jobs.checks import commands
from jobs.secrets import scripts as secrets
from schedulers.errors import SchedulerError
from schedulers.shell.disk import Disk
from schedulers.shell.software import FIND_CONDA
from schedulers.slurm.render import CONDA_HOOK
from workspace.files.place import Place, find
from workspace.spaces import folders, reach, tending
from workspace.spaces.models import Space

MAX_PATHS, MAX_STUDENTS, MAX_FAULTS = 200, 50, 5
_NAMING_FIELDS = ("command", "grid", "modules", "environment_kind", "environment", "container", "stdout", "stderr")
_HOME = re.compile(r"""\$(?:HOME\b|\{HOME\})"?""")
_USER = re.compile(r"\$(?:(?:USER|LOGNAME)\b|\{(?:USER|LOGNAME)\})|\$\((?:whoami|id -un)\)")
_OWN_NAME = "\x01"  # This stands for the name of whoever runs the job.
_PATH = re.compile(r"""(?<![^\s=:,;('"<|&])(~[\w.-]{0,64}/|/(?!/))([^\s:,;()'"`<>|&\\]*)""")
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*")
_BIND = re.compile(r"""((?:-B|--bind|_BIND(?:PATH)?)[= ]['"]?)(\S+)""")
_OUTPUT = re.compile(r"""(?:>|\s(?:-o|-O|--(?:out|save|log)[\w-]{0,20})[= ])\s?['"]?$""")
_MAKERS = ("mkdir", "touch", "tee", "rm", "virtualenv")
_EVERYONE_HAS = re.compile(r"~(/(\.bashrc|\.profile|\.bash_profile|\.cache|\.local|\.local/bin|\.gpu-portal(/.*)?))?")
_ON_NODES = re.compile(r"/(?:opt|usr|local\w*|cvmfs)/")  # The login node may lack what the nodes have there.
_NOT_FILES = re.compile(r"/(?:dev|proc|sys|tmp)(?:/|$)|/$")


@dataclass(frozen=True)
class Named:
    """This is a path that the assignment names."""

    path: str
    is_software: bool = False

    @property
    def is_personal(self) -> bool:
        return self.path.startswith("~/") or _OWN_NAME in self.path

    def __str__(self) -> str:
        return self.path.replace(_OWN_NAME, "$USER")


def check(task: Assignment, by: User, given: Mapping[str, Any], typed: Mapping[str, Any] | None) -> None:
    """Raise ValidationError unless a student can read all that the assignment names.

    `given` and `typed` are as for `assignments.save`. This asks the cluster, so call it outside a transaction.
    """
    if not (given["is_published"] and task.course.supports.login_node):
        return
    try:
        faults = [*_faults_of_job(task, by, given, typed), *_faults_of_texts(task.course, by, _new_texts(task, given))]
    except SchedulerError as error:
        message = _("The portal could not check that students can read what it names. Try again, or save a draft.")
        raise ValidationError(f"{message} {error}") from error
    if faults:
        opening = _("It would fail for students, so it was not saved. Mend this, or save it as a draft.")
        raise ValidationError([opening, *list(dict.fromkeys(faults))[:MAX_FAULTS]])


def _faults_of_job(task: Assignment, by: User, given: Mapping[str, Any], typed: Mapping[str, Any] | None) -> list[str]:
    job = _fields(task.template.typed if typed is None else typed)
    if task.pk and task.template.is_published and job == _fields(task.template.typed):
        return []
    if secrets.needs_token(task.template.typed if typed is None else typed):
        return [_("Its job needs a token, which students must not get. Choose a template that has none as its job.")]
    starters = {*(task.files.values_list("path", flat=True) if task.pk else ()), *(f.path for f in given["starters"])}
    starters -= set(given.get("remove", ()))
    script = "\n".join(job[name] for name in ("command", "grid")).replace("\r\n", "\n")
    parsed = commands.parse(script).commands
    environment, image = job["environment"].removesuffix("/bin/activate"), job["container"]
    is_conda = bool(environment) and job["environment_kind"] != "venv"
    software = [environment] * ("/" in environment or not is_conda) + [image] * ("://" not in image)
    named = [Named(posixpath.normpath(path), is_software=True) for path in software if path]
    faults = [fault for each in named for fault in _not_handed_out(task, each, starters)]
    named = [each for each in named if each.path.startswith(("/", "~/")) and not _is_in_course_folder(task, each.path)]
    named += [Named(path) for path in _paths(script, parsed) if not _is_in_course_folder(task, path)]
    outputs = (posixpath.dirname(job[name].partition("%")[0]) for name in ("stdout", "stderr"))
    named += [Named(path) for path in outputs if path.startswith("/") and not _NOT_FILES.match(path)]
    conda = [environment] * is_conda + _activated(parsed)
    modules = job["modules"].removeprefix("module load ").replace(",", " ").split()
    modules += [word for command in parsed if command.words[:2] == ["module", "load"] for word in command.words[2:]]
    modules = [module for module in modules if commands.UNKNOWN not in module]
    if faults or not (named or conda or modules):
        return faults
    place = _place(task.course, by)
    return [*_unreadable(task.course, place, named[:MAX_PATHS]), *_own_set_up(task.course, place, modules, conda)]


def _new_texts(task: Assignment, given: Mapping[str, Any]) -> dict[str, str]:
    """Return the instructions and the starter files that students have not had yet, by what to call each."""
    is_out = bool(task.pk and task.template.is_published)
    stored = task.files.exclude(path__in=given.get("remove", ())) if task.pk and not is_out else ()
    texts = {file.path: carrying_over.text_of(file) for file in (*stored, *given["starters"])}
    instructions = given.get("instructions", "")
    is_unchanged = is_out and instructions.split() == task.instructions.split()
    return texts | ({} if is_unchanged else {_("The instructions"): instructions})


def _faults_of_texts(course: Course, by: User, texts: dict[str, str]) -> Iterator[str]:
    """Find paths into another course's space, and to things that this course's materials do not have."""
    if not (course.space and course.space.path and course.config):
        return
    root, materials = folders.root(course.config), course.space.materials
    others = set(
        Space.objects.filter(cluster=course.cluster).exclude(pk=course.space.pk).values_list("name", flat=True)
    )
    wanted: dict[str, str] = {}
    for source, text in texts.items():
        for path in carrying_over.paths_below(root, text):
            names = path.removeprefix(f"{root}/").split("/")
            if names[0] in others:
                message = _("%(source)s: %(path)s is in another course's space, which students cannot read.")
                yield f"{message % {'source': source, 'path': path}} {_fix(course, Named(path))}"
            elif path.startswith(f"{materials}/"):  # Only an item is looked for, such as data/digits.
                wanted.setdefault("/".join([root, *names[:4]]), source)
    if not wanted:
        return
    with _place(course, by).open(materials) as disk:
        names_in = cache(partial(_names_in, disk))
        for path, source in list(wanted.items())[:MAX_PATHS]:
            folder, stem = posixpath.split(path)
            if not (find(disk, path) or any(name.startswith(stem) for name in names_in(folder))):
                yield f"{source}: {_missing(path)} {_('If it comes later, an empty folder of that name will do.')}"


def _names_in(disk: Disk, folder: str) -> list[str]:
    entry = find(disk, folder, follow=True)
    return [item.name for item in disk.entries(folder)] if entry and entry.is_folder else []


def _missing(path: object) -> str:
    return _("%(name)s does not exist. Correct the path, or put it there first.") % {"name": path}


def _fields(typed: Mapping[str, Any]) -> dict[str, str]:
    data = importing.form_data(typed)
    return {name: str(data.get(name, "")) for name in _NAMING_FIELDS}


def _paths(script: str, parsed: list[commands.Command]) -> list[str]:
    """Return the full paths and those under ~ in a script, less the personal ones that it makes or only writes."""
    text = _USER.sub(_OWN_NAME, _HOME.sub("~", _COMMENT.sub("", script[: commands.MAX_BYTES])))
    text = _BIND.sub(lambda bind: bind[1] + re.sub(r":[^,'\"]*", "", bind[2]), text)  # The rest is in the container.
    with_blanks = [word for command in parsed for word in command.words if word.startswith(("/", "~/")) and " " in word]
    made = [word for command in parsed if _makes_its_arguments(command) for word in command.words[1:]]
    made += [command.words[-1] for command in parsed if command.name in ("cp", "mv", "rsync", "ln", "git")]
    found, written = list(with_blanks), []
    for match in _PATH.finditer(text):
        if any(word.startswith(f"{match[0]} ") for word in with_blanks):
            continue
        path, *unknown = re.split(r"[$*?\[{%]", match[0], maxsplit=1)
        found.append(posixpath.dirname(path) if unknown else path)
        line_before = text[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
        if re.search(r"\bmkdir [^;&|]*$", line_before):
            made.append(found[-1])
        elif _OUTPUT.search(line_before):
            written.append(posixpath.normpath(found[-1]))
    made = [posixpath.normpath(path) for path in made if not _EVERYONE_HAS.fullmatch(path.rstrip("/"))]

    def is_made(path: str) -> bool:
        return path in written or any(_lies_in(path, own) or _lies_in(own, path) for own in made)

    paths = dict.fromkeys(posixpath.normpath(path) for path in found if path)
    return [
        path
        for path in paths
        if not (_NOT_FILES.match(path) or _EVERYONE_HAS.fullmatch(path))
        and not (Named(path).is_personal and is_made(path))
    ]


def _makes_its_arguments(command: commands.Command) -> bool:
    return command.name in _MAKERS or command.words[1:3] == ["-m", "venv"] or "create" in command.words[1:3]


def _activated(parsed: list[commands.Command]) -> list[str]:
    """Return the conda environments that the script activates by name, and does not make."""
    made = {word for command in parsed if "create" in command.words[1:3] for word in command.words}
    activations = (["conda", "activate"], ["source", "activate"])
    names = [command.words[2] for command in parsed if command.words[:2] in activations and len(command.words) > 2]
    return [name for name in names if re.fullmatch(r"[\w.-]+", name) and name not in made]


def _lies_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _is_in_course_folder(task: Assignment, path: str) -> bool:
    """Say whether the path is in the folder where each student has the course's assignments."""
    return _lies_in(path, f"~/{task.course.account}")


def _not_handed_out(task: Assignment, named: Named, starters: set[str]) -> Iterator[str]:
    if not named.path.startswith(("/", "~/")) or _is_in_course_folder(task, named.path):
        inside = named.path.removeprefix(f"~/{task.folder}/")
        if not any(_lies_in(path, inside) for path in starters):
            message = _("%s would be looked for in each student's own folder, and is not among the starter files.")
            yield f"{message % named} {_fix(task.course, named)}"


def _place(course: Course, by: User) -> Place:
    cluster = people.cluster_for(by, course.cluster)
    if cluster is None or not course.members.filter(user=by, state=Member.State.ACTIVE).exists():
        raise ValidationError(
            _(
                "The portal checks that students can read what it names, through the account of whoever publishes it. "
                "You have none in this course yet. Save it as a draft, for an instructor to publish."
            )
        )
    return Place(by, cluster)


def _unreadable(course: Course, place: Place, named: list[Named]) -> Iterator[str]:
    if not named:
        return
    space = course.space if course.space and course.space.path else None
    students = course.members.filter(role=Member.Role.STUDENT, state=Member.State.ACTIVE, user__cluster_username__gt="")
    asked = {
        "paths": [each.path.replace(_OWN_NAME, place.login) for each in named],
        "gates": [space.path] if space else [],
        "students": list(students.order_by("-pk").values_list("user__cluster_username", flat=True)[:MAX_STUDENTS]),
        "is_one_user": place.cluster.transport == "local",
    }
    arguments = shlex.join([Path(reach.__file__).read_text(), json.dumps(asked)])
    result = place.run(f"nice python3 -I -c {arguments}", timeout=reach.SECONDS + 20)
    if result.status:
        raise SchedulerError(result.stderr[-300:])
    for each, found in zip(named, json.loads(result.stdout), strict=True):
        values = {key: str(value).encode(errors="replace").decode() for key, value in found.items()} | {"name": each}
        is_material = bool(space and _lies_in(each.path, space.materials))
        if each.is_personal:
            if found["exists"] or each.is_software:
                message = _("%(name)s is %(path)s for you, but for each student it is in a folder of their own.")
                yield f"{message % values} {_fix(course, each)}"
        elif space and found["barrier"] and _lies_in(found["barrier"], space.materials):
            tending.ask(space)
            yield (
                _("Students cannot read %(barrier)s yet. The portal is opening it now: try again in a minute.") % values
            )
        elif found["barrier"]:
            message = _("Students cannot read %(name)s, because %(barrier)s is closed to them.")
            if found["needs"] != found["path"]:
                message = _(
                    "%(name)s needs %(needs)s, which students cannot read because %(barrier)s is closed to them."
                )
            yield f"{message % values} {_fix(course, each)}"
        elif not found["exists"] and (is_material or (each.is_software and not _ON_NODES.match(each.path))):
            yield _missing(each)


def _own_set_up(course: Course, place: Place, modules: list[str], environments: list[str]) -> Iterator[str]:
    """Try the modules and conda environments in a login with an empty home folder, as a new student has."""
    if not (modules or environments) or place.cluster.transport == "local":
        return
    steps = [
        f"module load {shlex.quote(name)} &>/dev/null || echo 'fails module {at}'" for at, name in enumerate(modules)
    ]
    if environments:
        steps += [FIND_CONDA, "type conda &>/dev/null || { echo fails conda; exit; }", CONDA_HOOK]
        steps += [
            f"conda activate {shlex.quote(name)} &>/dev/null || echo 'fails environment {at}'"
            for at, name in enumerate(environments)
            if "/" not in name
        ]
    trial = shlex.quote("\n".join(steps))
    command = f"""empty=$(mktemp -d) || exit
        failed=$(env -i HOME="$empty" USER="$USER" LOGNAME="$USER" PATH=/usr/local/bin:/usr/bin:/bin bash -lc {trial})
        rm -rf "$empty"; echo "$failed"; printf '\\0'
        [[ $failed != *fails* ]] || bash -lc {trial}"""
    theirs, own = (set(part.splitlines()) for part in [*place.run(command, timeout=90).text.split("\0"), ""][:2])
    # What fails for the author too may exist only on the nodes, and their own trial run shows whether it does.
    for at, name in enumerate(modules):
        if f"fails module {at}" in theirs - own:
            yield _("Only your own start-up files provide the module %s. Choose one of the cluster's modules.") % name
    if "fails conda" in theirs - own:
        yield _("Only your own set-up has conda. Add the cluster's conda module under Modules, or use a venv.")
    for at, name in enumerate(environments):
        if f"fails environment {at}" in theirs:
            message = _("A student has no conda environment named %s.") % name
            yield f"{message} {_fix(course, Named(name, is_software=True))}"


def _fix(course: Course, named: Named) -> str:
    if not (course.space and course.space.path):
        return _("Put it in a folder that everyone can read, and give its full path.")
    if named.is_software or "/bin/" in named.path:
        return _("Make it on the course's Space page, and choose that one in the job form.")
    fix = _("Put it in %s, and give its full path there.") % course.space.materials
    return f"{fix} {_('If the job only writes there, start it with mkdir -p.')}" if named.is_personal else fix
