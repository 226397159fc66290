"""This form uploads and changes an assignment's grader."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine
from courses.grading import graders, packing, terms
from courses.models import Course, Grader
from jobs import amounts
from schedulers.errors import Refused
from workspace.files.place import checked_name

MIN_MEMORY_MIB, MAX_MEMORY_MIB = 256, 2**24


class GraderForm(forms.Form):
    file = forms.FileField(
        label=_("The grader's zip"),
        required=False,
        widget=forms.FileInput({"accept": ".zip"}),
        help_text=_("In Gradescope's format, with run_autograder at its top. Otter makes these too. Up to 10 MB."),
    )
    place = forms.ChoiceField(
        label=_("Runs on"), help_text=_("Every hand-in gets this type, so times can be compared.")
    )
    minutes = OneLine(label=_("Time limit"), max_length=60, help_text=_("For each of the grader's programs."))
    cpus = forms.IntegerField(label=_("Cores"), min_value=1, max_value=1024)
    memory_mib = OneLine(label=_("Memory"), max_length=60, help_text=_("Files may take up to half of it."))
    at_once = forms.IntegerField(label=_("Hand-ins at once"), required=False, min_value=1)
    environment = OneLine(
        label=_("Environment or image"),
        max_length=500,
        required=False,
        help_text=_(
            "A venv, a conda environment or a .sif file in the course's materials. Empty for the node's system."
        ),
    )
    runs_setup = forms.BooleanField(
        label=_("Run setup.sh once, with the network and with no hand-in"),
        required=False,
        help_text=_(
            "It can change an image, and otherwise only /root. Otter's needs no running if the environment has Otter."
        ),
    )

    def __init__(self, course: Course, grader: Grader, data: Any, files: Any) -> None:
        initial = vars(grader) | {"place": f"{grader.partition}/{grader.gpu_type}"}
        initial |= {"minutes": f"{grader.minutes} min", "memory_mib": _exact(grader.memory_mib)}
        super().__init__(data, files, initial=initial)
        self._materials = course.space.materials if course.space else ""
        offered = course.space.items if course.space else []
        self.environments = [item.path.removeprefix(f"{self._materials}/") for item in offered if item.query]
        self.fields["environment"].widget.attrs["list"] = "course-environments"
        places = {"/".join(place): label for place, label in terms.places(course).items()}
        if grader.pk:
            places.setdefault(initial["place"], gettext("%s, which is not on offer now") % initial["place"])
        place, share = self.fields["place"], terms.share(course)
        assert isinstance(place, forms.ChoiceField)
        place.choices = list(places.items())
        place.error_messages["required"] = gettext("The course's partitions are not known yet. Try again in a minute.")
        self.fields["file"].required = not grader.pk
        self.fields["at_once"] = forms.IntegerField(
            label=self.fields["at_once"].label,
            required=False,
            min_value=1,
            max_value=share,
            help_text=gettext("Empty for %d, which is the share of all this course's grading.") % share,
        )

    def clean_file(self) -> packing.Packed | None:
        file = self.cleaned_data["file"]
        return packing.read(file.name, file.read(packing.MAX_BYTES + 1)) if file else None

    def clean_minutes(self) -> int:
        return amounts.parse_time(self.cleaned_data["minutes"])

    def clean_memory_mib(self) -> int:
        if not MIN_MEMORY_MIB <= (mib := amounts.parse_memory(self.cleaned_data["memory_mib"])) <= MAX_MEMORY_MIB:
            raise ValidationError(gettext("Give at least 256 MB, and no more than a node has."))
        return mib

    def clean_environment(self) -> str:
        path: str = self.cleaned_data["environment"].rstrip("/")
        path = path.removeprefix(f"{self._materials}/") if self._materials else path
        try:
            return path and checked_name(path, nested=True)
        except Refused:
            message = gettext(
                "Give a path inside the course's materials, such as environments/torch. The grader sees no other."
            )
            raise ValidationError(message) from None

    def settings(self) -> dict[str, Any]:
        partition, _slash, gpu_type = self.cleaned_data["place"].partition("/")
        given = self.cleaned_data | {"partition": partition, "gpu_type": gpu_type}
        return {name: given[name] for name in graders.SETTINGS}


def _exact(mib: int) -> str:
    return f"{mib} MB" if mib % 1024 else f"{mib // 1024} GB"
