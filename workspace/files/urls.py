from django.urls import path

from workspace.files.views import browse, edit, transfer

app_name = "files"
urlpatterns = [
    path("", browse.browse, name="browse"),
    path("entry/", browse.entry, name="entry"),
    path("edit/", edit.edit, name="edit"),
    path("disk-use/", browse.disk_use, name="disk_use"),
    path("written-by/<uuid:job_id>/", browse.written, name="written"),
    path("upload/", transfer.upload, name="upload"),
    path("download/", transfer.download, name="download"),
]
