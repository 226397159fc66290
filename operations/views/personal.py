"""People export their own data on these pages, and admins export or erase anyone's."""

import tempfile

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import FileResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.models import User
from accounts.web import Request, for_admins, form_page, limit_rate, show_validation_errors
from operations.personal import erasing, exporting


@require_http_methods(["GET", "POST"])
def own(request: Request) -> HttpResponseBase:
    if request.method == "POST":
        with show_validation_errors(request):
            limit_rate(request, "export")
            return _download(request.user, request.user)
    return form_page(request, "operations/own_data.html")


@require_http_methods(["GET", "POST"])
@for_admins
def anyones(request: Request, user_id: int) -> HttpResponseBase:
    person = get_object_or_404(User, pk=user_id)
    word = person.email or person.username
    if request.method == "POST":
        if request.POST.get("action") == "export":
            return _download(person, request.user)
        if request.POST.get("action") != "erase":
            raise BadRequest
        with show_validation_errors(request):
            if request.POST.get("confirm", "").strip().lower() != word.lower():
                raise ValidationError(_("Nothing was erased. To confirm, type %s.") % word)
            erasing.erase(person, by=request.user)
            messages.success(request, _("Their data has been erased."))
            return redirect("accounts:people")
    return form_page(request, "operations/data.html", person=person, word=word, obstacles=erasing.obstacles(person))


def _download(person: User, by: User) -> FileResponse:
    file = tempfile.TemporaryFile()  # noqa: SIM115  The response closes it.
    file.writelines(piece.encode() for piece in exporting.export(person, by=by))
    file.seek(0)
    return FileResponse(file, as_attachment=True, filename=f"person-{person.pk}.json")
