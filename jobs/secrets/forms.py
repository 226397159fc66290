"""Defines the form that stores a secret, and the ticks by which a job gets one."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from clusters.site import Cluster
from jobs.secrets import storing


class SecretForm(forms.Form):
    name = forms.CharField(
        label=_("Name"),
        help_text=_("The variable that your program reads. A secret that has this name already is replaced."),
        widget=forms.TextInput({"list": "usual-secrets", "spellcheck": "false", "autocapitalize": "characters"}),
    )
    value = forms.CharField(label=_("Value"), widget=forms.PasswordInput({"autocomplete": "new-password"}))

    def clean_name(self) -> str:
        return storing.checked_name(self.cleaned_data["name"])

    def clean_value(self) -> str:
        return storing.checked_value(self.cleaned_data["value"])


class SecretsField(forms.MultipleChoiceField):
    widget = forms.CheckboxSelectMultiple

    def __init__(self, **options: Any) -> None:
        invalid = {"invalid_choice": _("That is not the name of a secret. Names look like HF_TOKEN.")}
        super().__init__(label=_("Give it these secrets"), required=False, error_messages=invalid, **options)


def secret_choices(
    user: User, ticked: Iterable[str], cluster: Cluster | None = None
) -> Callable[[], list[tuple[str, str]]]:
    """Return a function that lists the user's secrets, and those that a template or a script has ticked.

    With no `cluster`, they are those on any cluster that takes batch scripts.
    """

    @cache
    def offered() -> list[tuple[str, str]]:
        clusters = [cluster] if cluster else [each for each in settings.SITE.clusters if each.supports.batch_scripts]
        rows = storing.stored(user).filter(cluster__in=[each.name for each in clusters])
        names = {*rows.values_list("name", flat=True), *filter(storing.is_name, ticked)}
        return [(name, name) for name in sorted(names)[: 4 * storing.MAX_SECRETS]]

    return offered
