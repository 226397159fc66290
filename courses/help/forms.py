from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import prose
from courses.help import questions
from courses.rights import Seat
from jobs import wording
from jobs.models import Job

RECENT_JOBS = 20


class _JobField(forms.ModelChoiceField):  # type: ignore[type-arg]
    def label_from_instance(self, job: Job) -> str:
        return f"{job.name} #{job.remote_id} ({wording.state_label(job)})"


class QuestionForm(forms.Form):
    text = prose(_("Your question"), rows=6, help_text=_("Say what you did and what you saw. Only the staff read it."))

    def __init__(self, seat: Seat, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        tasks = seat.course.assignments.open_to_students().select_related("template")
        self.fields["assignment"] = forms.ModelChoiceField(
            tasks, label=_("Assignment"), required=False, empty_label=_("None")
        )
        own = questions.attachable_jobs(seat).for_lists()
        field = _JobField(
            own,
            label=_("Attach a job"),
            required=False,
            empty_label=_("None"),
            help_text=_("If the staff pass your question on, the admins too see its script and the end of its output."),
        )
        recent = [(job.pk, field.label_from_instance(job)) for job in own[:RECENT_JOBS]]
        field.widget.choices = [("", _("None")), *recent]
        if recent or (data and data.get("job")):
            self.fields["job"] = field
