"""Turns a script into the job form and back. What the form cannot show stays in the script, as it was written."""

import re
from collections.abc import Mapping
from dataclasses import replace

from django.http import QueryDict

from accounts.models import User
from jobs import grids
from jobs.checks.review import Proposal
from jobs.choices import NO_GPU
from jobs.fields import under_home
from jobs.forms import JobForm
from schedulers.errors import Refused
from schedulers.slurm import render, script, unrender, values
from schedulers.slurm.render import Recipe

_AS_TEXT = {"name": "job-name", "partition": "partition", "qos": "qos", "cpus": "cpus-per-task"}
_AS_TEXT |= {"nodes": "nodes", "tasks": "ntasks", "nodelist": "nodelist", "folder": "chdir"}
_AS_TEXT |= {"stdout": "output", "stderr": "error"}
_FROM_THE_BODY = {
    "modules",
    "environment",
    "container",
    "grid",
    "sampled",
    "keep_going",
    "total",
    "saves_in",
    "secrets",
}


def form_data(typed: Mapping[str, str | list[str]]) -> QueryDict:
    data = QueryDict(mutable=True)
    for name, value in typed.items():
        data.setlist(name, value if isinstance(value, list) else [value])
    return data


def form_for(proposal: Proposal) -> JobForm:
    """Fill in the form from a script. A value that its field would not take is left out, and stays in the script."""
    text = script.normalise(proposal.script)
    typed = _from_header(replace(proposal, script=text))
    body = unrender.split(text)[1]
    form = _form(proposal.user, typed | _from_body(unrender.read_body(body), text))
    if form.errors:
        recipe = unrender.plain(body) if _FROM_THE_BODY & set(form.errors) else unrender.read_body(body)
        kept = {name: value for name, value in typed.items() if name not in form.errors or name == "base"}
        form = _form(proposal.user, kept | _from_body(recipe, text))
    return form


def proposal_of(form: JobForm) -> Proposal:
    recipe, cluster = form.recipe(), form.choices.cluster
    base = form.cleaned_data.get("base", "")
    if not base:
        return Proposal(form.user, cluster, render.render(recipe))
    original = Proposal(form.user, cluster, script.normalise(base), under_home(form.cleaned_data.get("origin", ""), ""))
    try:
        return replace(original, script=unrender.merge(original.script, form_for(original).recipe(), recipe))
    except Refused:  # The script is too large, which the checks report.
        return original


def kept_options(form: JobForm, text: str) -> list[str]:
    """Return the options of the script that the form does not show, or shows differently."""
    if not form.data.get("base"):
        return []
    try:
        real, shown = script.scan(text)[0], script.scan(render.render(replace(form.recipe(), command="")))[0]
    except Refused:
        return []
    meanings = {
        "time": real.minutes == shown.minutes,
        "mem": real.mib("mem") == shown.mib("mem"),
        "mail-type": True,
        "gres": sum(real.gpus.values()) == sum(shown.gpus.values()) and "," not in real.text("gres"),
    }
    differing = (
        directive
        for name, directive in real.directives.items()
        if not meanings.get(name, name in shown and directive.value == shown.text(name))
    )
    return [f"--{directive.name}={directive.value}".removesuffix("=") for directive in differing][:30]


def runs_of(text: str) -> int:
    """Return how many tasks a script starts, or 0 if it is no array. Its --array may name only a part of its grid."""
    try:
        return sum(map(len, values.array_tasks(script.scan(text)[0].text("array"))))
    except (Refused, ValueError):
        return 0


def _form(user: User, typed: Mapping[str, str | list[str]]) -> JobForm:
    return JobForm(user, form_data(typed), lenient=True)


def _from_header(proposal: Proposal) -> dict[str, str | list[str]]:
    request = script.scan(proposal.script)[0]
    fit = proposal.fit(request)
    typed: dict[str, str | list[str]] = {field: request.text(option) for field, option in _AS_TEXT.items()}
    typed |= {
        "cluster": proposal.cluster.name,
        "account": fit.account,
        "base": proposal.script,
        "origin": proposal.folder,
        "time": values.format_minutes(request.minutes) if request.minutes else "",
        "memory": values.format_mib(mib) if (mib := request.mib("mem")) else "",
        "mail": sorted(request.mail_events & {"BEGIN", "END", "FAIL", "REQUEUE"}),
        "gpu": next((gpu_type.key for gpu_type in fit.gpu_types), fit.gpu_type) if fit.gpu_count else NO_GPU,
        "gpus": str(fit.gpu_count or ""),
        "at_once": request.text("array").partition("%")[2],
    }
    if after := re.fullmatch(r"(afterok|afterany):([0-9]{1,10})", request.text("dependency")):
        typed |= {"after_kind": after[1], "after": after[2]}
    return typed


def _from_body(recipe: Recipe, text: str) -> dict[str, str | list[str]]:
    return {
        "command": recipe.command,
        "keep_going": "on" if recipe.keep_going else "",
        "total": values.format_minutes(recipe.keep_going.total_minutes) if recipe.keep_going else "",
        "saves_in": recipe.keep_going.saves_in if recipe.keep_going else "",
        "modules": " ".join(recipe.modules),
        "environment_kind": "venv" if recipe.venv else "conda",
        "environment": recipe.venv or recipe.conda,
        "sampled": "on" if recipe.sampled else "",
        "container": recipe.container,
        "secrets": list(recipe.secrets),
        "follows_edits": "on" if (recipe.grid or runs_of(text)) and not recipe.same_code else "",
        "grid": grids.write(recipe.grid),
    }
