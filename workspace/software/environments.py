"""Look into one of a person's environments, say what uses it, and delete it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from django.utils.translation import gettext as _

from accounts import audit, limits
from jobs.models import Job
from schedulers.errors import Refused, SchedulerError
from schedulers.shell.software import Environment
from schedulers.slurm.render import shell_path
from schedulers.types import Purpose
from workspace.files.place import Place
from workspace.sessions.catalog import JUPYTER
from workspace.spaces import folders

DELETE_SECONDS = 100
_UNFINISHED = 124
# `obstacle` prints why the folder $1 is more, or less, than an environment of the user's own.
# Beside the usual entries, a folder may hold those that an installed package has put there.
_DEFINE_OBSTACLE = r"""
    shopt -s nullglob dotglob
    obstacle() {
        local entry name
        [[ -f $1/pyvenv.cfg || -d $1/conda-meta ]] || { echo gone; return; }
        [[ ! -L $1 && -O $1 ]] || { echo foreign; return; }
        [[ ! -d $1/pkgs && ! -d $1/envs ]] || { echo base; return; }
        for entry in "$1"/*; do
            name=${entry##*/}
            case $name in
                bin | lib | lib64 | include | share | etc | man | pyvenv.cfg | .gitignore | .lock | CACHEDIR.TAG) ;;
                conda-meta | .condarc | .messages.txt | .nfs*) ;;
                *) grep -qsF -e "\"_path\": \"$name/" -e "\"_path\": \"$name\"" \
                    -e "../../../$name/" -e "../../../$name," /dev/null "$1"/conda-meta/*.json \
                    "$1"/lib/python*/site-packages/*.dist-info/RECORD || echo "holds $name" ;;
            esac
        done
    }
"""
_LOOK = rf"""{_DEFINE_OBSTACLE}
    obstacle "$1"; printf '\0'
    for file in "$1"/conda-meta/*.json; do echo "${{file##*/}}"; done; printf '\0'
    for folder in "$1"/lib/python*/site-packages/*.dist-info; do
        installer=; read -r installer 2>/dev/null <"$folder/INSTALLER"
        [[ $installer == conda ]] || echo "${{folder##*/}}"
    done
"""
# It is renamed first, so that no job finds half of it.
_DELETE = rf"""{_DEFINE_OBSTACLE}
    found=$(obstacle "$1"); [[ -z $found ]] || {{ echo "$found"; exit 1; }}
    doomed=${{1%/*}}/.deleted-${{1##*/}}-$$
    mv -- "$1" "$doomed" || exit
    echo "$doomed"
    for file in ~/.local/share/jupyter/kernels/*/kernel.json; do
        ! grep -qF "\"$1/bin/" "$file" || rm -rf -- "${{file%/*}}"
    done
    timeout {DELETE_SECONDS} rm -rf -- "$doomed" || exit {_UNFINISHED}
"""
_PACKAGE = r"([A-Za-z0-9_][\w.+-]*)"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    is_from_conda: bool


@dataclass(frozen=True)
class Contents:
    packages: list[Package]
    why_fixed: str  # It says why no package can be added or removed, and is empty if they can.
    why_kept: str  # It says why the environment can be neither deleted nor built again.


def kind_of(place: Place, reference: str, named: str) -> str:
    """Return the kind of the environment at a path. For a name, or in doubt, it is the kind that was `named`."""
    if reference.startswith(("/", "~/")):
        path = shell_path(reference.removesuffix("/bin/activate"))
        command = f"if [[ -d {path}/conda-meta ]]; then echo conda; elif [[ -f {path}/pyvenv.cfg ]]; then echo venv; fi"
        with suppress(SchedulerError):
            return place.run(command).text.strip() or named
    return named


def look(place: Place, chosen: Environment) -> Contents:
    obstacles, from_conda, from_pip = [*place.run(_LOOK, chosen.path).text.split("\0"), "", ""][:3]
    packages = {
        Package(name, version, is_from_conda)
        for pattern, text, is_from_conda in (
            (rf"^{_PACKAGE}-([^-\n]+)-[^-\n]+\.json$", from_conda, True),
            (rf"^{_PACKAGE}-([^-\n]+)\.dist-info$", from_pip, False),
        )
        for name, version in re.findall(pattern, text, re.MULTILINE | re.ASCII)
    }
    why_kept = _why_shared(place, chosen) or _explain(obstacles)
    is_fixed = _why_shared(place, chosen) or obstacles.startswith(("gone", "foreign"))
    return Contents(sorted(packages, key=lambda each: each.name.lower()), why_kept if is_fixed else "", why_kept)


def users(place: Place, chosen: Environment) -> list[Job]:
    """Return the person's unfinished jobs and sessions that name the environment, or that may run its kernel."""
    home = limits.of(place.user, place.cluster).home.rstrip("/")
    ending = chosen.path.removeprefix(f"{home}/") if home else chosen.path.partition(f"/{place.login}/")[2]
    names = [re.escape(chosen.path), rf"(?:~|HOME\}}?\"?|\s\.?)/?['\"]?{re.escape(ending or chosen.path)}"]
    if chosen.kind == "conda":
        names.append(rf"(?:activate|-n|--name)[ =]+['\"]?{re.escape(chosen.name)}")
    named = re.compile(rf"(?:{'|'.join(names)})(?![\w.-])")
    folder, _slash, last = chosen.path.rpartition("/")
    nearby = re.compile(rf"(?<![\w.-]){re.escape(last)}/bin/")

    def uses(job: Job) -> bool:
        is_beside = any(run.folder == folder for run in job.statuses[:1]) and nearby.search(job.script)
        has_kernel = chosen.has_kernel and job.purpose == Purpose.SESSION and f"--app={JUPYTER} " in job.script
        return bool(is_beside or has_kernel or named.search(job.script))

    return list(filter(uses, Job.with_shell.live().filter(owner=place.user, cluster=place.cluster.name)))


def delete(place: Place, chosen: Environment, *, despite: list[str]) -> None:
    """Delete the environment and its kernels. Of the jobs that use it, the user must know those in `despite`."""
    if reason := _why_shared(place, chosen):
        raise Refused(reason)
    refuse_if_used(place, chosen, despite)
    result = place.run(_DELETE, chosen.path, timeout=DELETE_SECONDS + 20)
    if result.status not in (0, _UNFINISHED):
        raise Refused(_explain(result.text) or _("It could not be deleted: %s") % result.stderr)
    audit.record("environment.deleted", place.user, place.user, f"{chosen.path} on {place.cluster.name}")
    if result.status:
        raise Refused(_("It is no longer offered, but some files are left in %s. Delete them.") % result.text.strip())


def refuse_if_used(place: Place, chosen: Environment, despite: list[str]) -> None:
    if unknown := [job for job in users(place, chosen) if str(job.pk) not in despite]:
        names = ", ".join(job.name for job in unknown[:5])
        raise Refused(_("Nothing was changed, since it is in use by: %s. To go ahead, press the button again.") % names)


def _why_shared(place: Place, chosen: Environment) -> str:
    root = folders.root(place.cluster)
    if root and chosen.path.startswith(f"{root.rstrip('/')}/"):
        return _("It is in a shared space, where others rely on it. Make a new one on the space's page.")
    return ""


def _explain(obstacles: str) -> str:
    first = obstacles.partition("\n")[0]
    if first.startswith("holds "):
        names = ", ".join(line.removeprefix("holds ") for line in obstacles.splitlines()[:5])
        return _("Its folder also holds what is no part of an environment: %s. Move that away under Files.") % names
    return {
        "gone": _("That environment is no longer there."),
        "foreign": _("It is not your own, or is only a link to one elsewhere."),
        "base": _("It is conda itself, and holds your other environments."),
    }.get(first, "")
