"""Finds the modules, environments and images that a user has on a cluster."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass

from schedulers.shell import Shell

# Lmod and Environment Modules both take this, and both answer on standard error.
LIST_MODULES = "type module &>/dev/null && module -t avail 2>&1 | head -n 20000"
# `conda init` writes to the end of ~/.bashrc, which a job does not read, or leaves early.
FIND_CONDA = (
    "type conda &>/dev/null || PATH+=$(printf :%s/condabin ~/{miniconda3,anaconda3,miniforge3} "
    "$(grep -sv /envs/ ~/.conda/environments.txt))  # your own conda"
)
# Asking conda takes a second or more, so `conda_environments quick` looks only in the usual places.
DEFINE_CONDA_ENVIRONMENTS = r"""
    conda_root() {
        local program=$(type -P conda)
        [[ -z $program ]] || dirname "$(dirname "$(readlink -f "$program")")"
    }
    conda_environments() {
        local path root=$(conda_root)
        {
            cat ~/.conda/environments.txt
            printf '%s\n' ~/{.conda,miniconda3,anaconda3,miniforge3,micromamba,.local/share/mamba}/envs/*
            [[ -z $root ]] || printf '%s\n' "$root"/envs/*
            [[ $1 == quick ]] || timeout 15 conda env list | sed -n 's|^[^#/]*/|/|p'
        } 2>/dev/null | sort -u | while IFS= read -r path; do [[ ! -d $path/conda-meta ]] || echo "$path"; done
    }
"""
_SURVEY = rf"""
    {DEFINE_CONDA_ENVIRONMENTS}
    {FIND_CONDA}
    {LIST_MODULES}; printf '\0'
    printf '%s\n' ~/.conda/envs "$(conda_root)/envs"; printf '\0'
    conda_environments; printf '\0'
    timeout 8 find ~/ -maxdepth 4 \( -name '.*' ! -name .venv ! -name .virtualenvs -o -name data -o -name node_modules \
        -o -name lib -o -name pkgs \) -prune -o \( -name pyvenv.cfg -o -name '*.sif' \) -print 2>/dev/null | head -n 500
    printf '\0'
    for program in conda apptainer singularity; do type "$program" &>/dev/null && echo "$program"; done; printf '\0'
    for file in ~/.local/share/jupyter/kernels/*/kernel.json; do head -c 5000 "$file" 2>/dev/null; printf '\0'; done
"""
_PROVIDERS = {"conda": r"(ana|mini)?conda|miniforge|mambaforge", "apptainer": r"apptainer|singularity"}


@dataclass(frozen=True)
class Environment:
    kind: str  # conda or venv
    path: str
    has_kernel: bool
    is_found_by_name: bool = False  # conda looks for a name only in its own folders, not in another conda's.

    @property
    def name(self) -> str:
        folder, name = posixpath.split(self.path)
        return f"{posixpath.basename(folder)}/{name}" if name in ("venv", ".venv", "env") else name

    @property
    def reference(self) -> str:
        """Return the name or path that activates the environment."""
        return self.name if self.is_found_by_name and self.path.endswith(f"/envs/{self.name}") else self.path


@dataclass(frozen=True)
class Software:
    modules: list[str]
    environments: list[Environment]
    images: list[str]
    programs: list[str]  # Which of conda, apptainer and singularity a login shell has.

    def has(self, program: str) -> bool:
        return program in self.programs or (program == "apptainer" and "singularity" in self.programs)

    def modules_for(self, program: str) -> tuple[str, ...]:
        """Return the modules to load to get conda or apptainer."""
        return () if self.has(program) else tuple(filter(None, [provider(self.modules, program)]))


def survey(shell: Shell, *, as_user: str) -> Software:
    text = shell.run(_SURVEY, as_user=as_user, login=True, timeout=45).text
    modules, searched, conda, found, programs, *kernels = [*text.split("\0"), "", "", "", ""]
    with_kernel = set()
    for kernel in kernels:
        with suppress(ValueError, LookupError, TypeError):
            with_kernel.add(posixpath.dirname(posixpath.dirname(json.loads(kernel)["argv"][0])))
    paths = sorted(posixpath.normpath(path) for path in found.splitlines())
    kinds = dict.fromkeys(conda.splitlines(), "conda")
    kinds |= {posixpath.dirname(path): "venv" for path in paths if path.endswith("/pyvenv.cfg")}
    by_name = {path for path in conda.splitlines() if posixpath.dirname(path) in searched.splitlines()}
    environments = [Environment(kind, path, path in with_kernel, path in by_name) for path, kind in kinds.items()]
    return Software(
        module_names(modules), environments, [path for path in paths if path.endswith(".sif")], programs.split()
    )


def module_names(listing: str) -> list[str]:
    names = (re.match(r"(\w[^\s(:]*[^\s(:/]|\w)(?:\(.*\))?(?: +<.*>)? *$", line) for line in listing.splitlines())
    return sorted({name[1] for name in names if name}, key=str.lower)


def provider(modules: list[str], program: str) -> str:
    """Return the newest module that provides the program."""
    fitting = [name for name in modules if re.search(rf"(^|/)({_PROVIDERS[program]})", name, re.IGNORECASE)]
    return max(fitting, key=lambda name: [int(number) for number in re.findall(r"\d{1,9}", name)], default="")
