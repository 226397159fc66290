"""The steps before a submission that need the user's shell, whichever transport then sends the job."""

import shlex

from schedulers.errors import Refused
from schedulers.shell import Result
from schedulers.slurm.directives import ScriptError
from schedulers.slurm.script import Request
from schedulers.types import JobSpec

_NO_FOLDER = 46

# sbatch lets these variables overrule a script's directives, and a job inherits the rest.
# The ones kept say where Slurm is and how to sign in to it. Some sites leave it to each user to load Slurm's module.
CLEAN_ENVIRONMENT = """
    for name in ${!SBATCH_*} ${!SLURM_*} ${!SQUEUE_*} ${!SINFO_*} ${!SACCT_*} ${!SCANCEL_*}; do
        case $name in SLURM_CONF | SLURM_CONF_SERVER | SLURM_MPI_TYPE) ;; *) unset "$name" ;; esac
    done
    type sbatch &>/dev/null || module load slurm &>/dev/null
"""

# These make sbatch do something other than queue one job here and print its id.
UNSUPPORTED_OPTIONS = ("wait", "test-only", "help", "usage", "version", "autocomplete", "wrap", "quiet", "clusters")


def refuse_unsupported_options(request: Request) -> None:
    for name in UNSUPPORTED_OPTIONS:
        if name in request:
            line = request.directives[name].line
            raise ScriptError(line, f"--{name} cannot be used through the portal. Remove it.")


def enter_folder(spec: JobSpec, request: Request) -> str:
    """Return shell lines that enter the job's folder. Slurm would queue a job whose folder is missing, then fail it."""
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in spec.variables.items())
    return f"""
        {exports}{spec.setup}
        unset CDPATH
        for folder in {shlex.join([spec.folder or ".", request.text("chdir") or "."])}; do
            [[ -d $folder ]] || {{ printf %s "$folder"; exit {_NO_FOLDER}; }}
            [[ -n $entered ]] || cd -- "$folder" || {{ printf %s "$folder"; exit {_NO_FOLDER}; }}
            entered=1
        done
    """


def check_folder(result: Result) -> None:
    if result.status == _NO_FOLDER:
        message = f"The folder {result.text} does not exist on the cluster, or is closed to you. Check its name."
        raise Refused(message, field="folder")
