"""The job form, and the form for a pasted script."""

import hashlib
import re
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import uuid4

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from accounts import people
from accounts.models import User
from jobs import amounts
from jobs.choices import NO_GPU, Choices
from jobs.fields import CODE, LineField, PathField, under_home
from schedulers.slurm.render import Recipe
from schedulers.slurm.values import expand_hosts

DEFAULTS = {
    "name": "my-job",
    "cpus": "2",
    "memory": "8 GB",
    "time": "1h",
    "stdout": "%x-%j.out",
    "command": "",
    "environment_kind": "conda",
}
MORE = ("nodes", "tasks", "qos", "nodelist")
_NOT_OFFERED = {"invalid_choice": _("%(value)s is not open to you with these choices. Pick one from the list.")}


def _choice(label: Any, **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, error_messages=_NOT_OFFERED, **options)


class SubmitForm(forms.Form):
    # Drawn anew with each blank form. Two clicks send the same one.
    key = forms.CharField(widget=forms.HiddenInput, required=False, max_length=64, initial=lambda: uuid4().hex)
    cluster = _choice(_("Cluster"))

    def offer(self, name: str, choices: list[tuple[str, Any]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = choices

    def request_key(self, *content: str) -> str:
        """Going back, changing something and submitting again is a new job, though the page's key is the same."""
        return "\0".join([self.cleaned_data["key"] or uuid4().hex, *content])


class ScriptForm(SubmitForm):
    script = forms.CharField(
        label=_("Script"),
        strip=False,
        widget=forms.Textarea(CODE | {"rows": 18, "wrap": "off", "placeholder": "#!/bin/bash\n#SBATCH --gres=gpu:1"}),
    )
    folder = PathField(label=_("Submit from"), placeholder="~", help_text=_("The folder where you would run sbatch."))

    def __init__(self, user: User, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.clusters = people.clusters_for(user)
        self.offer("cluster", [(each.name, each.label) for each in self.clusters])

    def clean_cluster(self) -> str:
        return str(self.cleaned_data["cluster"] or self.clusters[0].name)


class JobForm(SubmitForm):
    name = LineField(label=_("Job name"), max_length=100, required=True)
    command = forms.CharField(
        label=_("Command"),
        max_length=200_000,
        help_text=_("What you would type in a terminal. Several lines are fine."),
        widget=forms.Textarea(CODE | {"rows": 4, "placeholder": "python train.py --epochs 10"}),
    )
    account = _choice(_("Account"), help_text=_("Who the time is charged to."))
    partition = _choice(_("Partition"), help_text=_("A group of nodes."))
    gpu = _choice(_("GPU"))
    gpus = _choice(_("How many"))
    cpus = forms.IntegerField(label=_("CPU cores"), min_value=1, max_value=65_000)
    memory = LineField(label=_("Memory (RAM)"), max_length=40, required=True, help_text=_("Such as 16 GB."))
    time = LineField(label=_("Time limit"), max_length=60, required=True, help_text=_("2h, 1:30:00 or 2 days."))
    folder = PathField(label=_("Working folder"), placeholder="~", help_text=_("Where the command runs."))
    modules = LineField(label=_("Modules"), placeholder="cuda/12.0.0", help_text=_("With spaces between them."))
    environment_kind = _choice(_("Environment"), choices=[("conda", _("Conda")), ("venv", _("Python venv"))])
    environment = PathField(label=_("Its name or path"), help_text=_("Leave empty for none."))
    stdout = PathField(label=_("Output file"), help_text=_("%x becomes the job's name and %j its number."))
    stderr = PathField(label=_("Error file"), help_text=_("Leave empty to keep errors with the output."))
    mail = forms.MultipleChoiceField(
        label=_("Mail me when it"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=[("BEGIN", _("starts")), ("END", _("ends")), ("FAIL", _("fails")), ("REQUEUE", _("is requeued"))],
    )
    nodes = forms.IntegerField(
        label=_("Nodes"), required=False, min_value=1, max_value=65_000, help_text=_("GPUs and memory are per node.")
    )
    tasks = forms.IntegerField(
        label=_("Tasks"), required=False, min_value=1, max_value=10**6, help_text=_("CPU cores are per task.")
    )
    qos = _choice(_("Quality of service (QoS)"))
    nodelist = LineField(label=_("Run on these nodes"), help_text=_("Leave empty for any."))

    def __init__(self, user: User, data: QueryDict, *, lenient: bool = False) -> None:
        """With `lenient`, for a form still being filled in, a choice that is no longer on offer gives way."""
        minutes = None
        with suppress(ValidationError):
            minutes = amounts.parse_time(data.get("time", "")[:60])
        self.user = user
        self.choices = choices = Choices(user, data, minutes)
        settled = {
            "cluster": choices.cluster.name,
            "account": choices.account,
            "partition": choices.named_partition,
            "qos": choices.qos,
            "gpu": choices.gpu if choices.is_known else "",
            "gpus": str(choices.count or ""),
        }
        data = data.copy()
        for name, value in settled.items():
            if lenient or not data.get(name) or (name == "gpus" and choices.gpu == NO_GPU):
                data[name] = value
        super().__init__(data)
        self.fields["command"].required = not lenient
        self.offer("cluster", [(each.name, each.label) for each in choices.clusters])
        self.offer("account", [(name, name) for name in choices.accounts])
        self.offer("partition", [("", _("Automatic")), *((each.name, each.name) for each in choices.partitions)])
        self.offer("qos", [("", _("Default")), *((name, name) for name in choices.qos_names)])
        self.offer("gpu", [(key, key) for key in [*choices.offers, NO_GPU]])
        self.offer("gpus", [(count, count) for count in choices.counts])

    @property
    def shows_more(self) -> bool:
        return any(self.data.get(name) for name in MORE)

    @property
    def shape(self) -> str:
        """Changes when the lists or the GPU picker need redrawing."""
        choices = self.choices
        lists = [getattr(self.fields[name], "choices", None) for name in ("account", "partition", "qos", "gpus")]
        picks = (choices.cluster.name, choices.gpu, choices.is_known)
        stock = [(each.stock.free, each.stock.total, each.stock.cards) for each in choices.offers.values()]
        return hashlib.sha256(repr((lists, picks, list(choices.offers), stock)).encode()).hexdigest()[:16]

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if re.search(r"[/\\%]", name):
            raise ValidationError(_("Leave out /, \\ and %: the name becomes part of the output file's name."))
        return name

    def clean_time(self) -> int:
        minutes, longest = amounts.parse_time(self.cleaned_data["time"]), self.choices.limits.minutes
        if longest and minutes > longest:
            raise ValidationError(
                _("The longest you can have here is %s.") % amounts.say_time(timedelta(minutes=longest))
            )
        return minutes

    def clean_memory(self) -> int:
        mib, most = amounts.parse_memory(self.cleaned_data["memory"]), self.choices.most_memory_mib
        if most and mib > most:
            raise ValidationError(_("The most you can have on one node is %s.") % amounts.say_memory(most))
        return mib

    def clean_cpus(self) -> int:
        cpus: int = self.cleaned_data["cpus"]
        if self.choices.most_cpus and cpus > self.choices.most_cpus:
            raise ValidationError(_("The most you can have on one node is %s.") % self.choices.most_cpus)
        return cpus

    def clean_modules(self) -> tuple[str, ...]:
        modules = self.cleaned_data["modules"].removeprefix("module load ").replace(",", " ").split()
        for module in (module for module in modules if not re.fullmatch(r"\w[\w./+@:-]*", module, re.ASCII)):
            raise ValidationError(_("“%s” is not a module name. They look like cuda/12.0.0.") % module)
        return tuple(modules)

    def clean_environment(self) -> str:
        environment: str = self.cleaned_data["environment"]
        if environment.startswith("-"):
            raise ValidationError(_("An environment's name cannot start with a hyphen."))
        return environment.removesuffix("/bin/activate")

    def clean_nodelist(self) -> str:
        try:
            hosts = expand_hosts(self.cleaned_data["nodelist"])
        except ValueError as error:
            raise ValidationError(_("This list cannot be read: %s.") % error) from error
        known = [node.name for node in self.choices.nodes]
        for host in sorted(set(hosts) - set(known)):
            message = _("%(host)s is not one of the nodes that fit this job: %(known)s.")
            raise ValidationError(message % {"host": host, "known": ", ".join(known[:12])})
        return ",".join(hosts)

    def recipe(self) -> Recipe:
        """From the fields that are valid, so that the preview can follow a form half filled in."""
        self.is_valid()
        given, choices = self.cleaned_data, self.choices
        environment = given.get("environment", "")
        is_venv = given.get("environment_kind") == "venv"
        return Recipe(
            command=given.get("command", "").replace("\r\n", "\n").replace("\r", "\n"),
            name=given.get("name", ""),
            partition=choices.partition.name if choices.partition else "",
            account=choices.account,
            qos=choices.qos,
            gpu_type=choices.gres_type,
            gpus=choices.count,
            cpus=given.get("cpus"),
            memory_mib=given.get("memory"),
            minutes=given.get("time"),
            # Left open, Slurm may spread tasks over nodes, and each node would bring its own GPUs.
            nodes=given.get("nodes") or (1 if given.get("tasks") and not given.get("nodelist") else None),
            tasks=given.get("tasks"),
            nodelist=given.get("nodelist", ""),
            folder=under_home(given["folder"], choices.home) if given.get("folder") else "",
            stdout=self._file("stdout"),
            stderr=self._file("stderr"),
            mail_events=tuple(given.get("mail", ())),
            mail_user=self.user.email,
            modules=given.get("modules", ()),
            conda="" if is_venv else environment,
            venv=environment if is_venv else "",
        )

    def _file(self, name: str) -> str:
        path: str = self.cleaned_data.get(name, "")
        return under_home(path, self.choices.home) if path.startswith("~") else path
