"""Decide who a launch is. A platform's word for an address never opens an account: only a proven identity does."""

import base64
import secrets
import time
from collections.abc import Callable
from typing import Any

from allauth.account.models import EmailAddress
from allauth.account.utils import perform_login
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _

from accounts import adapters, addresses, applying, audit, mailing, second_factor
from accounts.models import User
from accounts.notices import notify
from courses.lti.claims import Message
from courses.lti.models import Enrolment, Identity, Launch, Platform, SentMark

CODE_SECONDS = 3600  # A code holds in the hour in which it is sent, and in the next.
MAIL_SECONDS = 180
_BY_LAUNCH = "signed_in_by_launch"


class UsualSignInForAdmins(MiddlewareMixin):
    """End a sign-in that a launch gave, once its user has become a reviewer or an admin."""

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_arguments: Any) -> HttpResponse | None:
        user = request.user
        if not getattr(view, "login_required", True) or not isinstance(user, User):
            return None
        if user.is_reviewer and request.session.get(_BY_LAUNCH) == user.pk:
            logout(request)
            return redirect_to_login(request.get_full_path())
        return None


def owner(platform: Platform, message: Message) -> User | None:
    return User.objects.filter(lti_identities__platform=platform, lti_identities__sub=message.sub).first()


def launch_suffices(user: User) -> bool:
    """Say whether a launch may stand for their sign-in. Without passwords, the campus must see every sign-in."""
    rules = settings.SITE.sign_in
    campus_has_factor = any(provider.provides_second_factor for provider in rules.providers)
    return rules.passwords and not user.is_reviewer and not (campus_has_factor and second_factor.is_required(user))


def sign_in(request: HttpRequest, user: User) -> HttpResponse:
    """Go through the same stages as any sign-in, such as a second factor, and come back to this page."""
    request.session[_BY_LAUNCH] = user.pk
    response: HttpResponse = perform_login(request, user, redirect_url=request.path)
    return response


def may_connect(request: HttpRequest, user: User, launch: Launch, message: Message) -> bool:
    """Say whether the signed-in user is the one who launched, and not someone who left this browser open."""
    is_their_address = EmailAddress.objects.filter(user=user, email=message.email, verified=True).exists()
    return is_their_address or adapters.signed_in_at(request) > launch.created_at.timestamp()


def connect(user: User, platform: Platform, message: Message) -> None:
    try:
        with transaction.atomic():
            if Identity.objects.get_or_create(platform=platform, sub=message.sub, user=user)[1]:
                audit.record("lti.connected", user, user, str(platform))
                body = _("Its links now open the portal as you. If this was not you, disconnect it in your profile.")
                notify(user, _("Your account is connected to %s") % platform, body, path=reverse("accounts:profile"))
    except IntegrityError as error:
        problem = _("Your account is connected to someone else on %s. Disconnect that in your profile first.")
        raise ValidationError(problem % platform) from error


@transaction.atomic
def disconnect(user: User, identity_id: int) -> None:
    if identity := user.lti_identities.filter(pk=identity_id).select_related("platform").first():
        identity.delete()
        audit.record("lti.disconnected", user, user, str(identity.platform))


def forget(user: User) -> None:
    """Erase what hangs on their places in courses, since a place that has hand-ins outlives its person."""
    Enrolment.objects.filter(member__user=user).delete()
    SentMark.objects.filter(member__user=user).delete()


def may_sign_up(message: Message) -> bool:
    """Say whether the address could sign up by mail. Where there is a campus sign-in, that finds who they are."""
    rules = settings.SITE.sign_in
    if not (message.email and rules.takes_sign_ups_by_mail and rules.allows(message.email)) or rules.providers:
        return False
    is_confirmed = EmailAddress.objects.filter(email=message.email, verified=True).exists()
    return not is_confirmed and not User.objects.filter(email__iexact=message.email).exists()


def mail_code(platform: Platform, message: Message) -> None:
    """Mail the code, unless that was done just now."""
    code = _code(platform, message, 0)
    sent = f"lti-mailed-{salted_hmac('lti.mailed', code).hexdigest()}"
    if not cache.add(sent, True, MAIL_SECONDS):
        return
    body = _(
        "To make your account, type this code on the page that %(platform)s opened:\n\n%(code)s\n\n"
        "Give it to nobody. If you have not just come from there, ignore this mail.\n"
    )
    try:
        mailing.send(message.email, _("Your code is %s") % code, body % {"platform": platform, "code": code})
    except mailing.NotSent:
        cache.delete(sent)
        raise


def sign_up(platform: Platform, message: Message, code: str) -> User:
    """Make an account, once the mailed code has shown that the address is theirs. The page shows the policy."""
    typed = "".join(code.upper().split()).translate(str.maketrans("018", "OIB"))
    if not any(constant_time_compare(typed, _code(platform, message, age)) for age in (0, 1)):
        raise ValidationError(_("That is not the code that was mailed. Check it, and type it again."))
    try:
        with transaction.atomic():
            user = User(username=f"u-{secrets.token_hex(8)}", name=message.full_name, email=message.email)
            user.set_unusable_password()
            user.save()
            addresses.take_from_others(message.email, user)
            EmailAddress.objects.create(user=user, email=message.email, verified=True, primary=True)
            Identity.objects.create(platform=platform, sub=message.sub, user=user)
            audit.record("lti.connected", user, user, f"{platform}, as a new person")
            applying.accept_policy(user)
    except IntegrityError as error:
        raise ValidationError(_("That account has just been made. Reload this page.")) from error
    return user


def _code(platform: Platform, message: Message, age: int) -> str:
    about = ascii((platform.pk, message.sub, message.email, int(time.time()) // CODE_SECONDS - age))
    return base64.b32encode(salted_hmac("lti.code", about, algorithm="sha256").digest()).decode()[:8]
