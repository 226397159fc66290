"""These views upload and download files."""

import posixpath

from django import forms
from django.http import HttpResponse, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from accounts.web import Request
from schedulers.errors import Refused, SchedulerError
from workspace.files import downloading, reading, uploading
from workspace.files.place import Place, absolute, checked_name
from workspace.files.views.browse import at_path
from workspace.spaces import tending


class PieceForm(forms.Form):
    name = forms.CharField(max_length=4000, strip=False)
    token = forms.RegexField(r"^[0-9a-f]{32}$")
    size = forms.IntegerField(min_value=0)
    offset = forms.IntegerField(min_value=0)
    replace = forms.BooleanField(required=False)
    abandon = forms.BooleanField(required=False)
    is_folder = forms.BooleanField(required=False)


@require_POST
@at_path
def upload(request: Request, place: Place, folder: str) -> HttpResponse:
    """Receive the piece of a file that the query names. An empty folder has no body."""
    form = PieceForm(request.GET)
    if not form.is_valid():
        return JsonResponse({"message": form.errors.as_text()}, status=400)
    given = form.cleaned_data
    try:
        uploading.refuse_oversize(given["size"])
        name = checked_name(given["name"], nested=True)
        data = request.read(uploading.PIECE_BYTES + 1)
        if len(data) > uploading.PIECE_BYTES or str(len(data)) != request.headers.get("Content-Length", "0"):
            raise Refused(_("A piece of the upload was too large, or was cut short. Send the file again."))
        with place.open(posixpath.join(folder, name)) as disk:
            sent = uploading.Upload(absolute(disk, f"./{name}", absolute(disk, folder)), given["size"], given["token"])
            if given["is_folder"]:
                uploading.receive_folder(disk, sent.path)
            elif given["abandon"]:
                uploading.abandon(disk, sent)
            else:
                uploading.receive(disk, sent, given["offset"], data, replace=given["replace"])
        if given["offset"] + len(data) == given["size"]:
            tending.note_change(place.cluster, sent.path)
    except SchedulerError as error:
        status = 409 if isinstance(error, uploading.Exists) else 400 if isinstance(error, Refused) else 503
        return JsonResponse({"message": str(error)}, status=status)
    return JsonResponse({"path": sent.path})


@require_GET
@at_path
def download(request: Request, place: Place, path: str) -> HttpResponseBase:
    """Send a file or a zipped folder. Only a picture that cannot hold a script is shown in the browser."""
    with place.open(path) as disk:
        path = absolute(disk, path)
        entry = disk.stat(path)
        image = "" if entry.is_folder else reading.image_type(reading.read_head(disk, path, 16))
    name = "".join(filter(str.isprintable, entry.name)) or "files"
    is_shown = bool(image) and "show" in request.GET
    headers = {"Content-Security-Policy": "sandbox; default-src 'none'", "Cache-Control": "private, no-store"}
    if entry.is_folder:
        pieces, name = downloading.zip_pieces(place, path), f"{name}.zip"
    else:
        pieces, headers["Content-Length"] = downloading.file_pieces(place, path, entry.size), str(entry.size)
    headers["Content-Disposition"] = content_disposition_header(not is_shown, name) or ""
    kind = image if is_shown else "application/octet-stream"
    return StreamingHttpResponse(downloading.iterate_async(pieces), content_type=kind, headers=headers)
