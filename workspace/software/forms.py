import re
import shlex
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from gpu_portal_client import text
from jobs.fields import CODE, LineField, PathField
from schedulers.shell.software import Environment, Software
from schedulers.slurm.render import Recipe
from workspace.software import builds, changes, dockerfile, packages
from workspace.software.environments import Package
from workspace.spaces.models import Space

# Tags are the year and month of NVIDIA's release. Any other can be typed.
SUGGESTED_IMAGES = (
    "nvcr.io/nvidia/pytorch:25.06-py3",
    "nvcr.io/nvidia/pytorch:23.05-py3",
    "nvcr.io/nvidia/tensorflow:25.02-tf2-py3",
    "nvcr.io/nvidia/cuda:12.8.1-devel-ubuntu24.04",
    "python:3.12-slim",
)


class BuildForm(forms.Form):
    upload_into: str  # A chosen file becomes this field's text, so that it is still there if the form comes back.

    name = forms.RegexField(
        r"^[A-Za-z0-9][A-Za-z0-9._-]*$",
        label=_("Name"),
        max_length=60,
        strip=True,
        error_messages={"invalid": _("Use letters, digits, and . _ - only, such as my-course.")},
    )

    def __init__(self, software: Software, *arguments: Any, space: Space | None = None) -> None:
        """With `space`, the build goes into its materials and not into the user's home."""
        super().__init__(*arguments)
        self.software, self.space = software, space
        if (upload := self.files.get("upload")) and (upload.size or 0) <= packages.MAX_BYTES:
            assert isinstance(self.data, QueryDict)
            self.data = self.data.copy()
            self.data[self.upload_into] = text.decode(upload.read())

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def _shared_in(self, folder: str) -> str:
        return f"{self.space.materials}/{folder}" if self.space else ""

    def clean_upload(self) -> None:
        if (upload := self.cleaned_data["upload"]) and upload.size > packages.MAX_BYTES:
            raise ValidationError(_("The file is larger than 256 KB. Choose the list or the Dockerfile itself."))


class EnvironmentForm(BuildForm):
    kind = forms.ChoiceField(
        label=_("Kind"),
        choices=[
            ("venv", _("Python venv, with packages from pip")),
            ("conda", _("Conda, with packages from conda")),
            ("conda-pip", _("Conda, with packages from pip")),
        ],
    )
    python = forms.RegexField(
        r"^3\.[0-9]{1,2}(\.[0-9]{1,2})?$",
        label=_("Python version"),
        required=False,
        strip=True,
        help_text=_("For conda. Leave empty for the newest."),
        error_messages={"invalid": _("Write a version such as 3.12.")},
    )
    packages = forms.CharField(
        label=_("Packages"),
        required=False,
        help_text=_("Their names, or the content of a requirements.txt or environment.yml."),
        widget=forms.Textarea(CODE | {"rows": 8, "placeholder": "numpy pandas\ntorch==2.5.1"}),
    )
    upload = forms.FileField(
        label=_("Or choose a requirements.txt or environment.yml"), required=False, widget=forms.FileInput
    )
    upload_into = "packages"
    kernel = forms.BooleanField(label=_("Make it a Jupyter kernel too"), required=False)

    def __init__(self, software: Software, *arguments: Any, space: Space | None = None) -> None:
        super().__init__(software, *arguments, space=space)
        if space:
            self.fields["kernel"].label = _("Add JupyterLab, which a notebook in this environment needs")
            self.fields["kernel"].initial = True

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        present = self.space.environments if self.space else self.software.environments
        if name in ("base", "root", *(environment.name for environment in present)):
            raise ValidationError(_("There is an environment of this name already. Choose another."))
        return name

    def clean_packages(self) -> Any:
        return packages.parse(self.cleaned_data["packages"])

    def clean(self) -> None:
        given = self.cleaned_data
        if "packages" in given and (given["packages"].kind == "yaml" or given["packages"].channels):
            given["kind"] = "conda"
        if given.get("kind") == "venv" and given.get("python"):
            self.add_error(
                "python", _("A venv has the cluster's own Python. Choose conda for another, or leave this empty.")
            )
        has_conda = self.software.has("conda") or self.software.modules_for("conda")
        if given.get("kind", "venv") != "venv" and not has_conda:
            self.add_error(
                "kind", _("This cluster has no conda. Choose a venv, and give a list or a requirements.txt.")
            )

    def recipe(self) -> Recipe:
        given = self.cleaned_data
        return builds.environment(
            given["name"],
            given["kind"],
            given["python"],
            given["packages"],
            kernel=given["kernel"],
            has=self.software,
            shared_in=self._shared_in("environments"),
        )


class ChangeForm(forms.Form):
    add = forms.CharField(
        label=_("Add packages, or change their versions"),
        required=False,
        help_text=_("Their names, or the content of a requirements.txt."),
        widget=forms.Textarea(CODE | {"rows": 4, "placeholder": "scipy\ntorch==2.5.1"}),
    )
    with_conda = forms.BooleanField(label=_("Take them from conda, not from pip"), required=False)
    remove = forms.MultipleChoiceField(
        label=_("Tick those to remove"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"invalid_choice": _("It no longer has %(value)s. Check the list, and send it again.")},
    )

    def __init__(self, chosen: Environment, installed: list[Package], data: QueryDict | None) -> None:
        super().__init__(data)
        self._chosen, self._installed = chosen, installed
        remove = self.fields["remove"]
        assert isinstance(remove, forms.ChoiceField)
        remove.choices = list({each.name: f"{each.name} {each.version}" for each in installed}.items())
        if chosen.kind != "conda":
            del self.fields["with_conda"]

    def clean_add(self) -> Any:
        wanted = packages.parse(self.cleaned_data["add"])
        if self._chosen.kind != "conda" and (wanted.kind == "yaml" or wanted.channels):
            raise ValidationError(_("This is a venv, which takes packages from pip only. Give their names."))
        return wanted

    def clean(self) -> None:
        if not self.errors and not (self.cleaned_data["add"].lines or self.cleaned_data["remove"]):
            raise ValidationError(_("Name a package to add, or tick one to remove."))

    def recipe(self, has: Software) -> Recipe:
        given = self.cleaned_data
        removed = [package for package in self._installed if package.name in given["remove"]]
        return changes.change(self._chosen, given["add"], removed, with_conda=given.get("with_conda", False), has=has)


class ContainerForm(BuildForm):
    image = LineField(label=_("Start from an image"), help_text=_("From NVIDIA's NGC, Docker Hub or another registry."))
    archive = PathField(
        label=_("Or from an archive made by docker save"), help_text=_("Its path on the cluster. Upload it below.")
    )
    packages = LineField(label=_("Add Python packages"), placeholder="transformers datasets", max_length=5000)
    dockerfile = forms.CharField(
        label=_("Or give a Dockerfile"),
        required=False,
        max_length=2**16,
        help_text=_(
            "With FROM, RUN, ENV, ARG and WORKDIR. An image or archive named above takes the place of its FROM."
        ),
        widget=forms.Textarea(CODE | {"rows": 6, "placeholder": f"FROM {SUGGESTED_IMAGES[1]}\nRUN pip install timm"}),
    )
    upload = forms.FileField(label=_("Or choose the Dockerfile"), required=False, widget=forms.FileInput)
    upload_into = "dockerfile"

    def __init__(self, software: Software, *arguments: Any, space: Space | None = None) -> None:
        super().__init__(software, *arguments, space=space)
        self.fields["image"].widget.attrs["list"] = "suggested-images"

    def clean_image(self) -> str:
        image = re.sub(r"^(docker pull |docker://)", "", self.cleaned_data["image"])
        if image and not dockerfile.IMAGE.fullmatch(image):
            raise ValidationError(_("Write an image's name, such as %s.") % SUGGESTED_IMAGES[1])
        return image

    def clean_archive(self) -> str:
        path: str = self.cleaned_data["archive"]
        return path if not path or path.startswith(("/", "~/")) else f"~/{path}"

    def clean_packages(self) -> Any:
        return packages.parse(self.cleaned_data["packages"])

    def clean_dockerfile(self) -> Any:
        return dockerfile.parse(self.cleaned_data["dockerfile"])

    def clean(self) -> None:
        given = self.cleaned_data
        if not (self.software.has("apptainer") or self.software.modules_for("apptainer")):
            raise ValidationError(_("This cluster has neither Apptainer nor Singularity. Ask an admin."))
        if given.get("image") and given.get("archive"):
            self.add_error("archive", _("Give an image or an archive, not both."))
        elif not self.errors and not (given["image"] or given["archive"] or given["dockerfile"].image):
            self.add_error("image", _("Name an image or an archive, or give a Dockerfile with a FROM line."))

    def recipe(self) -> Recipe:
        given = self.cleaned_data
        definition = given["dockerfile"]
        definition.image = given["image"] or definition.image
        if wanted := given["packages"].for_pip.split():
            definition.steps.append(f"python3 -m pip install --no-cache-dir {shlex.join(wanted)}")
        return builds.image(given["name"], definition, given["archive"], self.software, self._shared_in("images"))
