"""Admins set the logo, the colour and the site's texts with these forms."""

import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from clusters.look import logos


class Paragraphs(forms.CharField):
    def __init__(self, *, rows: int, **options: Any) -> None:
        super().__init__(required=False, widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class LookForm(forms.Form):
    logo = forms.FileField(
        label=_("Logo"),
        required=False,
        widget=forms.FileInput({"accept": ".png,.jpg,.jpeg,.webp,.svg"}),
        help_text=_("PNG, JPEG, WebP or SVG. It is shown 28 pixels high, on white."),
    )
    remove_logo = forms.BooleanField(label=_("Remove the logo"), required=False)
    colour = forms.CharField(
        label=_("Colour"),
        required=False,
        help_text=_("Such as #8c1515, for links and buttons. It is darkened or lightened until text can be read."),
    )
    welcome = Paragraphs(
        label=_("Welcome text"), rows=3, max_length=2000, help_text=_("On Home, and on the public sign-in page.")
    )
    policy = Paragraphs(
        label=_("Usage policy"),
        rows=10,
        max_length=100_000,
        help_text=_(
            "If its words change, everyone must accept it again before they get new access. Present access goes on. "
            "Empty it to go back to the default."
        ),
    )

    def clean_logo(self) -> bytes | None:
        if not (upload := self.cleaned_data["logo"]):
            return None
        content: bytes = upload.read(logos.MAX_BYTES + 1)
        logos.media_type(content)
        return content

    def clean_colour(self) -> str:
        if not (typed := self.cleaned_data["colour"]):
            return ""
        if not (found := re.fullmatch("#?([0-9a-f]{3}|[0-9a-f]{6})", typed.lower())):
            raise ValidationError(_("Write the colour as # and six hexadecimal digits, such as #8c1515."))
        return "#" + (found[1] if len(found[1]) == 6 else "".join(digit * 2 for digit in found[1]))

    def clean(self) -> None:
        if self.cleaned_data.pop("remove_logo", False) and not self.cleaned_data.get("logo"):
            self.cleaned_data["logo"] = b""


class QuestionForm(forms.Form):
    question = forms.CharField(label=_("Question"), required=False, max_length=1000)
    answer = Paragraphs(label=_("Answer"), rows=3, max_length=20_000)

    def clean(self) -> None:
        if not self.errors and bool(self.cleaned_data["question"]) != bool(self.cleaned_data["answer"]):
            raise ValidationError(_("Give both a question and its answer, or empty both to remove them."))


QuestionForms = forms.formset_factory(QuestionForm, extra=2)
