import re

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from jobs.fields import LineField
from schedulers.slurm.render import Recipe
from workspace.spaces import filling
from workspace.spaces.models import Space

_ADDRESS = re.compile(r"^(https?://)?(www\.)?(huggingface\.co|hf\.co)/|(/tree/main)?/?$")
_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


class ModelForm(forms.Form):
    model = LineField(label=_("A model from Hugging Face"), required=True, placeholder="distilbert/distilgpt2")
    only = LineField(
        label=_("Only these files"),
        placeholder="*.json *.gguf",
        help_text=_("Leave empty for all, less other formats of weights that it also has as safetensors."),
    )

    def clean_model(self) -> str:
        name = _ADDRESS.sub("", self.cleaned_data["model"])
        if not _NAME.fullmatch(name) or ".." in name or "--" in name:
            raise ValidationError(_("Write the model's name as on its page, such as distilbert/distilgpt2."))
        return name

    def recipe(self, space: Space) -> Recipe:
        return filling.model(space, self.cleaned_data["model"], self.cleaned_data["only"].replace(",", " ").split())
