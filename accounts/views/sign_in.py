from allauth.account.utils import perform_login
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from accounts import tokens


@login_not_required
@require_GET
def link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := tokens.use_link(secret):
        response: HttpResponse = perform_login(request, user, email_verification="none")
        return response
    if request.user.is_authenticated:
        return redirect("home")
    return render(request, "accounts/link_spent.html", status=403)
