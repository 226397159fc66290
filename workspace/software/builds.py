"""Build the jobs that make environments, kernels and images."""

import shlex
from dataclasses import replace

from jobs import submission
from jobs.choices import NO_GPU, Choices
from jobs.models import Job
from jobs.secrets import storing
from schedulers.shell.software import FIND_CONDA, Environment, Software
from schedulers.slurm.render import CONDA_HOOK, FIND_RUNTIME, Recipe, render, shell_path
from workspace.files.place import Place
from workspace.software.dockerfile import Definition
from workspace.software.packages import Packages

FOLDER = "gpu-portal-builds"  # This is in the home folder, and holds the builds' logs.
SCRATCH = "work=$(mktemp -d)"
_WITHOUT_OWN_PYTHON = (
    """PATH=$(tr : '\\n' <<<"$PATH" | grep -vF "$HOME/" | paste -sd:)  # others cannot run a Python in your home"""
)


def environment(
    name: str, kind: str, python: str, packages: Packages, *, kernel: bool, has: Software, shared_in: str = ""
) -> Recipe:
    """Return a recipe that makes an environment. One that fails half made is removed, so that the name stays free.

    With `shared_in` it is made in that folder, for others to use. `kernel` then adds JupyterLab, which they cannot.
    """
    lines = ["set -e", SCRATCH]
    if kind == "venv" or shared_in:
        lines += [
            f"place={shlex.quote(shared_in) if shared_in else '~/venvs'}/{name}",
            '[[ ! -e $place ]] || { echo "$place exists already. Choose another name." >&2; exit 1; }',
            """trap 'rm -rf "$place" "$work"' EXIT""",
        ]
    if kind == "venv":
        lines += [_WITHOUT_OWN_PYTHON] if shared_in else []
        lines += ['python3 -m venv "$place"', 'source "$place/bin/activate"']
    else:
        lines += [FIND_CONDA, CONDA_HOOK]
        target = '--prefix "$place"' if shared_in else f"--name {name}"
        if shared_in:
            lines += ["export CONDA_ALWAYS_COPY=true  # a link would lead into your home"]
        else:
            lines += [
                f'! conda activate {name} 2>/dev/null || {{ echo "{name} exists already." >&2; exit 1; }}',
                f"""trap 'conda deactivate; conda env remove --yes --quiet --name {name}; rm -rf "$work"' EXIT""",
            ]
        if packages.kind == "yaml":
            lines += [here_file("environment.yml", "\n".join(packages.lines))]
            lines += [f'conda env create --quiet {target} --file "$work/environment.yml"']
        else:
            from_conda = packages.lines if kind == "conda" and packages.kind == "list" else ()
            wanted = [
                *(f"--channel={channel}" for channel in packages.channels),
                f"python={python}" if python else "python",
                "pip",
                *from_conda,
            ]
            lines += [f"conda create --yes --quiet {target} {shlex.join(wanted)}"]
        lines += ['conda activate "$place"' if shared_in else f"conda activate {name}"]
    if shared_in:
        lines += ["export PYTHONNOUSERSITE=1; unset PYTHONPATH  # pip must not count on what only you have"]
    if packages.lines and (packages.kind == "requirements" or (packages.kind == "list" and kind != "conda")):
        lines += [here_file("requirements.txt", packages.for_pip)]
        lines += ['python -m pip install --progress-bar off --no-cache-dir -r "$work/requirements.txt"']
    if kernel:
        lines += ["python -m pip install --quiet --no-cache-dir jupyterlab"] if shared_in else _kernel_lines(name)
    lines += ["""trap 'rm -rf "$work"' EXIT""", f'echo "The environment {name} is ready."']
    return Recipe("\n".join(lines), name=f"make-{name}", modules=() if kind == "venv" else has.modules_for("conda"))


def kernel(chosen: Environment, has: Software) -> Recipe:
    name = "".join(char if char.isascii() and (char.isalnum() or char in "._") else "-" for char in chosen.name)
    recipe = Recipe("\n".join(["set -e", *_kernel_lines(name)]), name=f"kernel-{name}")
    if chosen.kind == "venv":
        return replace(recipe, venv=chosen.path)
    return replace(recipe, conda=chosen.path, modules=has.modules_for("conda"))


def image(name: str, definition: Definition, archive: str, has: Software, shared_in: str = "") -> Recipe:
    """Return a recipe that builds an image under another name, so an older image stays whole until the new one is."""
    folder = shlex.quote(shared_in) if shared_in else "~/containers"
    lines = ["set -e", FIND_RUNTIME, f"mkdir -p {folder}", SCRATCH, f"draft={folder}/.{name}.$SLURM_JOB_ID"]
    lines += ["""trap 'rm -rf "$work" "$draft"' EXIT"""]
    lines += ["export APPTAINER_CACHEDIR=$work/cache SINGULARITY_CACHEDIR=$work/cache  # not under your quota"]
    transport, source = ("docker-archive", "image.tar") if archive else ("docker", definition.image)
    if archive:  # It gets a plain name, since a colon in it would be taken for a tag.
        path = shell_path(archive)
        lines += [f"[[ -f {path} ]] || {{ ls {path}; exit 1; }}"]
        lines += [f'if gzip -t {path} 2>/dev/null; then gzip -dc {path} >"$work/image.tar"']
        lines += [f'else ln -s "$(realpath -- {path})" "$work/image.tar"; fi']
    lines += ['cd "$work"']
    if definition.steps:
        sections = [f"Bootstrap: {transport}", f"From: {source}", "%post", "set -e", *definition.steps]
        sections += ["%environment", *definition.exports] if definition.exports else []
        lines += [here_file("image.def", "\n".join(sections)), '"$runtime" build --fakeroot "$draft" image.def']
    else:
        lines += [f'"$runtime" build "$draft" {shlex.quote(f"{transport}://{source}")}']
    lines += [f'mv "$draft" {folder}/{name}.sif', f'echo "The image {folder}/{name}.sif is ready."']
    return Recipe("\n".join(lines), name=f"build-{name}", modules=has.modules_for("apptainer"))


def start(place: Place, recipe: Recipe, key: str) -> Job:
    """Submit a build on a node with no GPU where there is one, within the user's limits."""
    user, cluster = place.user, place.cluster
    place.run('mkdir -p -- "$1"', FOLDER)
    choices = Choices(user, {"cluster": cluster.name, "gpu": NO_GPU}, minutes=120)
    sized = replace(
        recipe,
        partition=choices.partition.name if choices.partition else "",
        account=choices.account,
        cpus=min(4, choices.most_cpus or 4),
        memory_mib=min(16_384, choices.most_memory_mib or 16_384),
        minutes=min(120, choices.limits.minutes or 120),
        stdout=f"{FOLDER}/%x-%j.out",
        mail_events=("END", "FAIL"),
        mail_user=user.email,
        # A list of packages can name a secret as ${NAME}, which pip fills in.
        secrets=tuple(each.name for each in storing.stored(user, cluster) if f"${{{each.name}}}" in recipe.command),
    )
    script = render(sized)
    return submission.request_job(user=user, cluster_name=cluster.name, script=script, key=f"{key}\0{script}")


def _kernel_lines(name: str) -> list[str]:
    return [
        'python -c "import ipykernel" 2>/dev/null || python -m pip install --quiet --no-cache-dir ipykernel',
        f"python -m ipykernel install --user --name={name}",
    ]


def here_file(name: str, content: str) -> str:
    end = "END_OF_FILE"
    while end in content:
        end += f"_{len(content)}"
    return f"cat >\"$work/{name}\" <<'{end}'\n{content}\n{end}"
