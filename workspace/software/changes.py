"""Build the jobs that change an environment's packages, or make it anew."""

import re
import shlex
from collections.abc import Sequence

from schedulers.shell.software import FIND_CONDA, Environment, Software
from schedulers.slurm.render import CONDA_HOOK, Recipe
from workspace.software.builds import SCRATCH, here_file
from workspace.software.environments import Package
from workspace.software.packages import Packages

_PIP = '"$place/bin/python" -m pip'
_INSTALL = f"{_PIP} install --progress-bar off --no-cache-dir"
# What only the user's ~/.local has would otherwise pass for installed.
_OWN_PACKAGES_ONLY = "export PYTHONNOUSERSITE=1; unset PYTHONPATH"
# An environment's files name its path, so the new one is made in the same place, and the old one waits beside it.
_SET_ASIDE = """old=${place%/*}/.${place##*/}.before
[[ ! -e $old ]] || { echo "$old is from a running or killed build. Move it back, or delete it." >&2; exit 1; }
mv -- "$place" "$old"
trap 'rm -rf "$place" "$work"; mv -- "$old" "$place"; echo "The environment is as it was before."' EXIT
echo "Until the new one is whole, the old one is kept in $old." """.rstrip()
_NEW_VENV = """python=$(readlink -f "$old/bin/python") && "$python" -c '' 2>/dev/null && [[ $python != "$old"/* ]] ||
    python=python3
shared=$(sed -n 's/^include-system-site-packages *= *true/--system-site-packages/p' "$old/pyvenv.cfg")
"$python" -m venv $shared "$place\""""
_FROM_PIP_AGAIN = f"""options=() wanted=
for folder in "$old"/lib/python*/site-packages/*.dist-info; do
    name=${{folder##*/}}
    if grep -qsx conda "$folder/INSTALLER"; then options+=(--exclude "${{name%%-*}}")
    elif [[ -d $folder ]]; then wanted=${{folder%/*}}; fi
done
if [[ $wanted ]]; then
    {_PIP} freeze --all --exclude pip --path "$wanted" "${{options[@]}}" >"$work/requirements.txt"
    [[ ! -s $work/requirements.txt ]] || {_INSTALL} --no-deps -r "$work/requirements.txt"
fi"""


def change(chosen: Environment, add: Packages, remove: Sequence[Package], *, with_conda: bool, has: Software) -> Recipe:
    """Return a recipe that installs first, so that a misspelt name leaves the environment as it was."""
    lines = [*_opening(chosen), """trap 'rm -rf "$work"' EXIT"""]
    from_conda = [package.name for package in remove if package.is_from_conda]
    from_pip = [package.name for package in remove if not package.is_from_conda]
    if chosen.kind == "venv":  # One that uv has made has no pip.
        lines += [f'{_PIP} --version >/dev/null 2>&1 || "$place/bin/python" -m ensurepip']
    else:
        lines += ['conda activate "$place"']
    if add.kind == "yaml":
        lines += [here_file("environment.yml", "\n".join(add.lines))]
        lines += ['conda env update --quiet --prefix "$place" --file "$work/environment.yml"']
    elif add.lines and add.kind == "list" and (with_conda or add.channels):
        wanted = [*(f"--channel={channel}" for channel in add.channels), *add.lines]
        lines += [f'conda install --yes --quiet --prefix "$place" {shlex.join(wanted)}']
    elif add.lines:
        lines += [here_file("requirements.txt", add.for_pip), f'{_INSTALL} -r "$work/requirements.txt"']
    lines += [f"{_PIP} uninstall --yes {shlex.join(from_pip)}"] if from_pip else []
    lines += [f'conda remove --yes --quiet --prefix "$place" {shlex.join(from_conda)}'] if from_conda else []
    return _recipe("change", chosen, [*lines, 'echo "The environment $place is changed."'], has)


def rebuild(chosen: Environment, has: Software) -> Recipe:
    """Return a recipe that makes it anew, with the same versions. If that fails, the old one comes back."""
    lines = _opening(chosen)
    if chosen.kind == "venv":
        lines += [_SET_ASIDE, _NEW_VENV]
    else:
        lines += ['conda list --explicit --prefix "$place" >"$work/explicit.txt"', _SET_ASIDE]
        lines += ['conda create --yes --quiet --prefix "$place" --file "$work/explicit.txt"']
    lines += [_FROM_PIP_AGAIN, """trap 'rm -rf "$old" "$work"' EXIT""", 'echo "The environment $place is ready."']
    return _recipe("rebuild", chosen, lines, has)


def _opening(chosen: Environment) -> list[str]:
    conda = [FIND_CONDA, CONDA_HOOK] if chosen.kind == "conda" else []
    return ["set -e", f"place={shlex.quote(chosen.path)}", SCRATCH, *conda, _OWN_PACKAGES_ONLY]


def _recipe(verb: str, chosen: Environment, lines: list[str], has: Software) -> Recipe:
    name = re.sub(r"[^A-Za-z0-9._]", "-", chosen.name)[:60]
    modules = has.modules_for("conda") if chosen.kind == "conda" else ()
    return Recipe("\n".join(lines), name=f"{verb}-{name}", modules=modules)
