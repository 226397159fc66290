"""The key with which a browser encrypts what its user has typed. static/js/drafts.js does the rest."""

from django.http import HttpRequest, JsonResponse
from django.utils.crypto import salted_hmac
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET


@require_GET
@never_cache
def key(request: HttpRequest) -> JsonResponse:
    """Return the user's key. It is in no page, because Back shows a page again after its owner has signed out."""
    secret = salted_hmac("core.drafts", str(request.user.pk), algorithm="sha256").hexdigest()
    return JsonResponse({"user": str(request.user.pk), "key": secret})
