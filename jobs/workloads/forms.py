"""Defines the job form for Ray and Kubernetes, and the form for a whole YAML."""

import re
import shlex
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from clusters import gpus, snapshots
from clusters.site import Cluster
from jobs import amounts
from jobs.choices import NO_GPU, Choices
from jobs.fields import CODE, EditorField, LineField
from jobs.forms import JobForm
from jobs.script_form import ScriptForm, SubmitForm, choice
from jobs.secrets import storing
from jobs.secrets.forms import SecretsField, secret_choices
from jobs.workloads import launching, runs, sharing, uploads
from schedulers import documents
from schedulers.errors import Refused
from schedulers.ray import code

DEFAULTS = {"name": "job", "gpus": "1", "cpus": "1", "time": "1h", "file_name": "main.py"}
_FIELDS = {"working_dir": "upload", "env": "variables", "entrypoint": "command", "memory_mib": "memory"}


class _ManyFiles(forms.FileInput):
    allow_multiple_selected = True


def _lines(label: Any, placeholder: str, help_text: Any, **options: Any) -> forms.CharField:
    widget = forms.Textarea(CODE | {"rows": 2, "placeholder": placeholder})
    return forms.CharField(label=label, help_text=help_text, widget=widget, max_length=20_000, **options)


def _on_offer(user: User, cluster: Cluster, account: object) -> tuple[dict[str, str], list[gpus.Stock]]:
    """Return the titles of the accounts that the person can charge, and the GPU types."""
    if cluster.supports.accounts:
        choices = Choices(user, {"cluster": cluster.name, "account": account})
        return choices.account_titles, [offer.stock for offer in choices.offers.values()]
    accounts = {key: allowance.title for key, allowance in sharing.usable_allowances(user, cluster).items()}
    return accounts, gpus.stock(cluster, snapshots.inventory(cluster).nodes)


class RunForm(SubmitForm):
    """The job form for Ray and Kubernetes. On a Slurm cluster, its job starts a Ray of its own."""

    usual = DEFAULTS

    name = LineField(label=_("Job name"), max_length=100, required=True)
    image = LineField(label=_("Image"), required=True, help_text=_("From a registry that the cluster can reach."))
    command = _lines(_("Command"), "python main.py", _("It runs in the folder that holds your code."))
    upload = forms.Field(
        label=_("Upload files, or a zip of a folder"),
        help_text=_("A further upload adds to these, and replaces files of the same name."),
        required=False,
        widget=_ManyFiles({"data-submit-with": "attach"}),
    )
    kept = forms.RegexField("^[0-9a-f]{40}$", required=False, widget=forms.HiddenInput)
    file_name = LineField(label=_("Or write a file here, named"), max_length=200)
    source = EditorField(
        label=_("Its text"), required=False, max_length=2**19, attrs={"data-language": "python", "rows": "8"}
    )
    pip = _lines(_("pip packages"), "numpy>=2", _("One on each line."), required=False)
    variables = _lines(_("Variables"), "SEED=1", _("NAME=value, one on each line."), required=False)
    account = choice(_("Charge it to"))
    gpu = choice(_("GPU"))
    gpus = forms.FloatField(label=_("How many GPUs"), min_value=0, max_value=10_000, required=False)
    cpus = forms.FloatField(label=_("CPU cores"), min_value=0.01, max_value=65_000)
    memory = LineField(label=_("Memory (RAM)"), max_length=40, help_text=_("Such as 16 GB."))
    time = LineField(label=_("Time limit"), max_length=60, required=True, help_text=_("2h, 1:30:00 or 2 days."))
    for_tasks = forms.BooleanField(
        label=_("Spread my Ray tasks over the cluster's nodes"),
        required=False,
        help_text=_(
            "Tick it for more GPUs than one node has. The GPUs are then for the tasks, and not for the command."
        ),
    )
    mail = JobForm.base_fields["mail"]
    secrets = SecretsField()
    allow_tokens = forms.BooleanField(label=_("Store it with the job all the same"), required=False)

    def __init__(self, user: User, cluster: Cluster, data: dict[str, Any], *, lenient: bool = False) -> None:
        """Bind the form. With `lenient`, for one still being filled in, no command is needed."""
        self.user, self.config, self.is_lenient = user, cluster, lenient
        self.accounts, self.stocks = _on_offer(user, cluster, data.get("account"))
        kinds = [stock.type.key for stock in self.stocks] or [gpus.UNTYPED]  # It may have yet to answer, or to grow.
        usual = {"account": next(iter(self.accounts), ""), "gpu": kinds[0]}
        offered = {"account": list(self.accounts), "gpu": [*kinds, NO_GPU]}
        stale = (name for name in usual if data.get(name) is None or (lenient and data[name] not in offered[name]))
        super().__init__(data | {name: usual[name] for name in stale} | {"cluster": cluster.name})
        self.offer("cluster", [(cluster.name, cluster.label)])
        self.offer("account", list(self.accounts.items()))
        self.offer("gpu", [(kind, kind) for kind in offered["gpu"]])
        self.offer("secrets", secret_choices(user, data.get("secrets") or [], cluster))
        self.fields["command"].required = not (cluster.kubernetes or lenient)
        if cluster.kubernetes:
            self.fields["command"].help_text = _("Leave empty for the image's own.")
        else:
            del self.fields["image"]
        if cluster.ray:
            self.fields["gpus"].help_text = _("A fraction, such as 0.25, shares a card with other jobs.")
        else:
            del self.fields["for_tasks"]
        self.script, self.archive, self.file_names = "", b"", list[str]()

    @property
    def no_secrets_reason(self) -> str:
        return storing.why_not_storable(self.user, self.config)

    def clean_command(self) -> str:
        return str(self.cleaned_data["command"]).replace("\r\n", "\n")

    def clean_memory(self) -> int | None:
        return amounts.parse_memory(text) if (text := self.cleaned_data["memory"]) else None

    def clean_time(self) -> int:
        return amounts.parse_time(self.cleaned_data["time"])

    def clean_pip(self) -> list[str]:
        """Accept a pasted requirements.txt, or names with spaces between them."""
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in self.cleaned_data["pip"].splitlines())
        lines = (line.removeprefix("pip install ") for line in lines if line)
        one_requirement = re.compile(r"[;@]|\s[<>=!~]|[<>=,]\s")
        return [word for line in lines for word in ([line] if one_requirement.search(line) else line.split())]

    def clean_variables(self) -> dict[str, str]:
        found = {}
        for line in filter(None, map(str.strip, self.cleaned_data["variables"].splitlines())):
            name, equals, value = line.removeprefix("export ").partition("=")
            if not equals:
                raise ValidationError(_("Write “%s” as NAME=value.") % line[:60])
            is_quoted = re.fullmatch(r"'[^']*'|\"[^\"\\]*\"", value := value.strip())
            found[name.strip()] = shlex.split(value)[0] if is_quoted else value
        return found

    def clean(self) -> None:
        try:
            self._gather_code()
            if not self.errors:
                self._write_script()
        except Refused as error:
            self.refuse(str(error), error.field)

    def refuse(self, message: str, field: str | None) -> None:
        name = _FIELDS.get(field or "", field)
        self.add_error(name if name in self.fields and name != "cluster" else None, message)

    def typed(self) -> dict[str, Any]:
        typed = {name: self[name].data for name in self.fields if name not in ("upload", "allow_tokens")}
        return {name: value for name, value in typed.items() if value is not None}

    def _gather_code(self) -> None:
        given = self.cleaned_data
        if given.get("kept"):
            self.archive = uploads.archive_of(self.user, given["kept"])
            self.file_names = code.names(self.archive)
        if given.get("source", "").strip() and "file_name" in given:
            try:
                self.archive = code.with_file(self.archive, given["file_name"], given["source"].encode())
            except Refused as error:
                raise Refused(str(error), field="file_name") from None

    def _write_script(self) -> None:
        given, has_gpu = self.cleaned_data, self.cleaned_data["gpu"] != NO_GPU
        if has_gpu and not given["gpus"]:
            raise Refused(str(_("Say how many, or choose “No GPU”.")), field="gpus")
        if (self.archive or given["pip"]) and not given["command"] and not self.is_lenient:
            raise Refused(str(_("Give the command that runs your code.")), field="command")
        self.run = runs.Run(
            command=given["command"],
            name=given["name"],
            gpus=given["gpus"] if has_gpu else 0,
            gpu_type=given["gpu"],
            cpus=given["cpus"],
            memory_mib=given["memory"],
            minutes=given["time"],
            account=given["account"],
            image=given.get("image", ""),
            pip=given["pip"],
            variables=given["variables"],
            secrets=given["secrets"],
            allow_tokens=given["allow_tokens"],
            with_ray=self.config.supports.batch_scripts,
        )
        options = {"mail": given["mail"], "for_tasks": given.get("for_tasks", False)}
        self.script = launching.script_of(self.user, self.config, self.run, self.archive or None, **options)


class YamlForm(SubmitForm):
    script = EditorField(label=_("YAML"), attrs={"placeholder": "apiVersion: v1\nkind: Pod"}, required=False)
    upload = ScriptForm.base_fields["upload"]
    clusters = forms.MultipleChoiceField(label=_("Publish to"), required=False, widget=forms.CheckboxSelectMultiple)
    account = choice(_("Charge it to"))
    allow_tokens = RunForm.base_fields["allow_tokens"]

    def __init__(self, user: User, clusters: list[Cluster], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.offer("clusters", [(cluster.name, cluster.label) for cluster in clusters])
        held = (allowance for cluster in clusters for allowance in sharing.usable_allowances(user, cluster).values())
        self.accounts = {allowance.account: allowance.title for allowance in held}
        self.offer("account", sorted(self.accounts.items()))

    def clean_account(self) -> str | None:
        """Return None if the page had no such choice, as for someone who has only their own access."""
        return str(self.cleaned_data["account"]) if "account" in self.data else None

    def clean_upload(self) -> str | None:
        if not (upload := self.cleaned_data["upload"]):
            return None
        try:
            text = documents.normalise(upload.read(4 * documents.MAX_CHARACTERS + 8))
        except Refused as error:
            raise ValidationError(str(error)) from error
        if "\0" in text:
            raise ValidationError(_("This is not a text file. Choose the YAML itself, such as pod.yaml."))
        return text
