"""Admins register and change a platform with these forms."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine
from clusters.site.api import origin_of
from courses.lti import calls
from courses.lti.models import URL_LENGTH


class Address(OneLine):
    def __init__(self, label: Any) -> None:
        super().__init__(label=label, max_length=URL_LENGTH)

    def validate(self, value: str) -> None:
        super().validate(value)
        if not calls.is_safe(value):
            raise ValidationError(_("Give a whole address that starts with https://, with no password and no spaces."))


class Lines(forms.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=5000, widget=forms.Textarea({"rows": 2, "spellcheck": "false"}), **options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = (line.strip() for line in super().clean(value).splitlines())
        return list(dict.fromkeys(self.clean_line(line) for line in lines if line))

    def clean_line(self, line: str) -> str:
        return line


class Hosts(Lines):
    def clean_line(self, line: str) -> str:
        url = line if "://" in line else f"https://{line}"
        if not calls.is_safe(url):
            raise ValidationError(_("“%s” is no host with HTTPS. Write one on each line, as lms.example.edu.") % line)
        return origin_of(url)


class LinkForm(forms.Form):
    name = OneLine(label=_("Name"), max_length=100, help_text=_("What your campus calls the platform."))
    hosts = Hosts(
        label=_("Its hosts"), help_text=_("One on each line, such as lms.example.edu. The portal calls no others.")
    )


class ChangeForm(forms.Form):
    name = OneLine(label=_("Name"), max_length=100, help_text=_("What your campus calls the platform."))
    deployments = Lines(label=_("Deployment ids"), required=False, help_text=_("One on each line."))
    hosts = Hosts(
        label=_("Hosts that the portal may call"),
        required=False,
        help_text=_("One on each line. Those of its three addresses are always allowed."),
    )
    is_on = forms.BooleanField(label=_("Take its launches, and send it marks"), required=False)


class PlatformForm(ChangeForm):
    issuer = OneLine(label=_("Issuer"), max_length=255, help_text=_("Some platforms call it the platform id."))
    client_id = OneLine(label=_("Client id"), max_length=255)
    login_url = Address(_("Authentication address"))
    oauth_url = Address(_("Access token address"))
    keys_url = Address(_("Public key set address"))
    audience = OneLine(label=_("Audience"), max_length=255, required=False, help_text=_("If the platform names one."))
    is_on = None  # type: ignore[assignment]
    field_order = ["name", "issuer", "client_id", "deployments", "login_url", "oauth_url", "keys_url"]
