"""Pages name each static file with a digest of its content, so a browser keeps it until it changes."""

import hashlib
from contextlib import closing
from functools import cache
from pathlib import Path

from django.contrib.staticfiles import finders
from django.contrib.staticfiles.storage import StaticFilesStorage
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from whitenoise.middleware import WhiteNoiseMiddleware


@cache
def _digest(name: str) -> str:
    path = finders.find(name)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:10] if path and Path(path).is_file() else ""


class Storage(StaticFilesStorage):
    def url(self, name: str | None) -> str:
        address, digest = f"{self.base_url}{name or ''}", _digest(name or "")
        return f"{address}?v={digest}" if digest else address


class Middleware(WhiteNoiseMiddleware):  # type: ignore[misc]
    def serve(self, static_file: object, request: HttpRequest) -> HttpResponseBase:
        """Serve the file in one piece. Static files are small, and a streamed answer would cost a thread."""
        with closing(super().serve(static_file, request)) as found:
            response = HttpResponse(found.getvalue(), status=found.status_code, headers=found.headers)
        if request.GET.get("v") == _digest(request.path_info.removeprefix(self.static_prefix)):
            response["Cache-Control"] = "public, max-age=31536000, immutable"
        return response
