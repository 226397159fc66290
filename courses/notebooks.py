"""A notebook assignment starts JupyterLab with one starter file open. Its template holds the session form's values."""

import json
import re
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.models import User
from courses.models import Assignment, Course, Member, StarterFile
from jobs import importing
from jobs.forms import DEFAULTS
from workspace.sessions import catalog
from workspace.sessions.forms import SessionForm
from workspace.sessions.models import Session
from workspace.sessions.scripts import Opening

# Staff choose these fields of the session form.
SETTINGS = ("gpu", "gpus", "cpus", "memory", "time", "environment_kind", "environment", "modules", "container")
USUAL = dict.fromkeys(SETTINGS, "") | {"gpus": "1", "cpus": "2", "memory": "8 GB", "time": "2h"}
USUAL |= {"environment_kind": "conda"}


def why_not_offered(course: Course) -> str:
    if course.config is None or catalog.JUPYTER not in catalog.offered(course.config):
        return _("The portal does not start JupyterLab on this course's cluster, so it has no notebook assignments.")
    if not settings.APPS_URL:
        return _("Notebooks need an address of their own. Ask an admin to set PORTAL_APPS_URL.")
    return ""


def settings_of(assignment: Assignment) -> dict[str, str]:
    """Return what staff have chosen or, for an assignment of another kind, what they start from."""
    typed = assignment.template.typed if assignment.pk and assignment.is_notebook else {}
    return USUAL | {name: typed[name][0] for name in SETTINGS if typed.get(name)}


def session_form(user: User, course: Course, typed: dict[str, Any]) -> SessionForm:
    data = DEFAULTS | typed | {"cluster": course.cluster, "account": course.account}
    return SessionForm(user, importing.form_data(data), catalog.JUPYTER)


def pick(assignment: Assignment, wanted: str) -> str:
    """Return the starter file to open: the one that is named, or else the only notebook. Raise ValidationError."""
    paths = [path for path in assignment.files.values_list("path", flat=True) if path.endswith(".ipynb")]
    if not paths:
        raise ValidationError(_("No starter file is a notebook. Upload the .ipynb file that students are to work in."))
    path = wanted or (paths[0] if len(paths) == 1 else "")
    if path not in paths:
        message = _("Name the notebook to open, as one of these starter files: %s. Choose any new files again.")
        raise ValidationError(message % ", ".join(paths[:12]))
    if _parse(assignment.files.get(path=path)) is None:
        raise ValidationError(_("%s cannot be read as a notebook. Save it from Jupyter, and upload it again.") % path)
    return path


def any_in_python(assignment: Assignment, uploaded: list[StarterFile]) -> bool:
    """Say whether a notebook among the starter files, or among those about to be saved, needs a Python kernel."""
    stored = assignment.files.filter(path__endswith=".ipynb") if assignment.pk else ()
    books = (_parse(file) for file in (*uploaded, *stored) if file.path.endswith(".ipynb"))
    return any(book and _python_kernel(book) for book in books)


def opening(assignment: Assignment) -> Opening:
    kernel = _python_kernel(_parse(assignment.files.filter(path=assignment.notebook).first()) or {})
    return Opening(str(assignment), assignment.notebook, kernel, assignment.get_absolute_url())


def running(assignment: Assignment, member: Member) -> Session | None:
    """Return the member's session of this assignment, unless it is over or on its way out."""
    own = Session.objects.live().filter(owner=member.user, started_from=assignment.get_absolute_url())
    return own.filter(job__cancel_asked_at=None).select_related("job").first()


def _parse(file: StarterFile | None) -> dict[str, Any] | None:
    try:
        book = json.loads(bytes(file.content)) if file else None
    except (ValueError, RecursionError):
        return None
    return book if isinstance(book, dict) and isinstance(book.get("nbformat"), int) else None


def _python_kernel(book: dict[str, Any]) -> str:
    """Return the name of the notebook's kernel, or nothing if that is not for Python."""
    metadata = book.get("metadata")
    spec = metadata.get("kernelspec") if isinstance(metadata, dict) else None
    named = spec if isinstance(spec, dict) else {}
    name, language = str(named.get("name") or "").lower(), str(named.get("language") or "python").lower()
    if not language.startswith("python"):
        return ""
    return name if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", name) else "python3"
