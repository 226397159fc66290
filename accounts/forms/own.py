"""People fill in these forms about themselves."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from accounts import key_formats
from accounts.forms.fields import DayField, OneLine
from gpu_portal_client.text import decode


class NameForm(forms.Form):
    """This form asks for a person's name. It is also the portal's part of django-allauth's sign-up form."""

    name = OneLine(label=_("Full name"), max_length=150, widget=forms.TextInput({"autocomplete": "name"}))
    field_order = ["name", "email"]

    def signup(self, request: HttpRequest, user: Any) -> None:
        user.name = self.cleaned_data["name"]
        user.save(update_fields=["name"])


class KeyForm(forms.Form):
    text = forms.CharField(
        label=_("Public key"),
        required=False,
        widget=forms.Textarea(
            {"rows": 3, "class": "code-input", "spellcheck": "false", "placeholder": "ssh-ed25519 AAAA…"}
        ),
    )
    file = forms.FileField(label=_("Or choose the .pub file"), required=False)
    label = OneLine(label=_("Label"), max_length=100, required=False, help_text=_("Such as “laptop”. Optional."))
    expires_on = DayField(label=_("Expires after"), required=False, help_text=_("Optional."))

    def clean(self) -> None:
        texts = [self.cleaned_data.get("text", ""), self.data.get("label", "")]
        if upload := self.cleaned_data.get("file"):
            texts.append(decode(upload.read(key_formats.MAX_BYTES * 2 + 4)))
        for text in filter(key_formats.is_private, texts):
            key_formats.parse(text)
        if bool(texts[0]) == bool(upload):
            raise ValidationError(_("Either paste a key or choose a file."))
        self.cleaned_data["text"] = texts[0] or texts[-1]

    def forget_secrets(self) -> None:
        """Remove whatever may be a private key, before the form is shown again."""
        self.data = {name: value for name, value in self.data.items() if not key_formats.may_be_secret(value)}
