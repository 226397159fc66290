"""Reads back what `render` wrote, and carries changes to a recipe into a script that it did not write."""

import re
import shlex
from dataclasses import replace

from schedulers.shell.software import FIND_CONDA
from schedulers.slurm import editing, legs, render
from schedulers.slurm.directives import read_header
from schedulers.slurm.editing import Changes
from schedulers.slurm.render import Grid, Recipe
from schedulers.slurm.script import Request, scan

_GRID_LINE = re.compile(r"^_values=\((.*)\); export (\w+)=\$\{_values\[SLURM_ARRAY_TASK_ID / \d+ % \d+\]\}\n", re.M)
_BIND = re.compile(re.escape(render.BIND).replace(re.escape("{0}"), r"(\S+)"))
_SET_UP = re.compile(
    rf"(?:{re.escape(render.PREAMBLE)}\n)?(?P<sampled>{re.escape(render.SAMPLER)}\n)?"
    rf"(?:module load (?P<modules>.+) \|\| exit\n)?"
    rf"(?:{re.escape(FIND_CONDA)}\n)?"
    rf"(?:{re.escape(render.CONDA_HOOK)}\nconda activate (?P<conda>.+) \|\| exit\n)?"
    r"(?:source (?P<venv>.+) \|\| exit\n)?(?P<secrets>(?:export \w+; \{ read .*\n)*+)(?P<grid>(?:_values=.*\n)*+)\n?"
)


def split(script: str) -> tuple[str, str]:
    """Split the script after its last directive and the blank lines that follow it."""
    lines = script.split("\n")
    header = range(read_header(script).lines)
    end = max((number + 1 for number in header if lines[number].startswith(("#!", "#SBATCH", "#SLURM"))), default=0)
    while end < len(lines) - 1 and not lines[end].strip():
        end += 1
    return "".join(f"{line}\n" for line in lines[:end]), "\n".join(lines[end:])


def read_grid(script: str) -> Grid:
    try:
        grid = tuple((name, tuple(shlex.split(values))) for values, name in _GRID_LINE.findall(script[: 2**17]))
    except ValueError:
        return ()
    return grid if all(values for _name, values in grid) else ()


def read_body(body: str) -> Recipe:
    """Read set-up lines as fields only if those fields would write the very same lines. Otherwise all is `command`."""
    if (plan := legs.read(body)) and render.in_legs(legs.unwrap(body), plan).rstrip("\n") == body.rstrip("\n"):
        return replace(read_body(legs.unwrap(body)), keep_going=plan)
    found = _SET_UP.match(body)
    assert found
    try:
        recipe = Recipe(
            command=body[found.end() :].strip("\n"),
            modules=tuple(shlex.split(found["modules"] or "")),
            conda="".join(shlex.split(found["conda"] or "")),
            venv="".join(shlex.split(found["venv"] or "")).removesuffix("/bin/activate"),
            secrets=render.secrets_in(found["secrets"]),
            grid=read_grid(found["grid"]),
            sampled=bool(found["sampled"]),
        )
        inner, is_contained, image = recipe.command.removesuffix(render.CONTAINER_END).rpartition(render.IN_CONTAINER)
        if is_contained and len(image) < 1000:
            if bind := _BIND.match(image):
                recipe, image = replace(recipe, bind=bind[1]), image[bind.end() :]
            recipe = replace(
                recipe, container="".join(shlex.split(image)), command=inner.removeprefix(render.CONTAINER_START)
            )
        if recipe.command.startswith(render.SAME_CODE):
            recipe = replace(recipe, same_code=True, command=recipe.command[len(render.SAME_CODE) + 1 :])
    except ValueError:
        return plain(body)
    if recipe.conda and recipe.venv:  # The form has one field for the two.
        return plain(body)
    written = render.body(recipe, preamble=body.startswith(render.PREAMBLE))
    if FIND_CONDA not in body:  # Release 0.1.0 did not write that line.
        written = written.replace(f"{FIND_CONDA}\n", "")
    return recipe if written.rstrip("\n") == body.rstrip("\n") else plain(body)


def plain(body: str) -> Recipe:
    return Recipe(command=body.removeprefix(f"{render.PREAMBLE}\n").strip("\n"))


def merge(script: str, before: Recipe, after: Recipe) -> str:
    """Write into the script only what differs between `before`, the recipe that shows it, and `after`."""
    old, new = render.options(before), render.options(after)
    changes = {name: value for name, value in new.items() if value != old[name]}
    request = scan(script)[0]
    if "gres" in changes or ("partition" in changes and after.gpus):
        changes |= editing.gpu_changes(request, after.gpu_type, after.gpus)
        if not changes["gres"] and "gres" not in request:
            del changes["gres"]
    if "mail-user" in request:  # The form has no field for it.
        changes.pop("mail-user", None)
    changes |= _keep_hidden_entries(request, old, new, changes)
    if before.at_once != after.at_once and before.grid == after.grid and "array" in request:
        changes["array"] = request.text("array").partition("%")[0] + (f"%{after.at_once}" if after.at_once else "")
    header, body = split(editing.set_options(script, changes))
    if render.body(before) != render.body(after):
        body = render.body(after, preamble=legs.unwrap(body).startswith(render.PREAMBLE))
        if re.search("^#S(BATCH|LURM)", "\n".join(body.split("\n")[: read_header(body).lines]), re.MULTILINE):
            body = render.body(after)
    return header + body


def _keep_hidden_entries(request: Request, old: Changes, new: Changes, changes: Changes) -> dict[str, str | None]:
    """Return the changed list options, keeping the entries that the form does not show."""
    lists = {"mail-type": sorted(request.mail_events), "dependency": request.text("dependency").split(",")}
    kept = {}
    for name in (name for name in lists if name in changes and "?" not in request.text(name)):
        others = [entry for entry in lists[name] if entry not in (old[name] or "").split(",")]
        kept[name] = ",".join(filter(None, [new[name], *others])) or None
    return kept
