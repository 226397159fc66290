"""These views stand in front of django-allauth's, at the same addresses."""

import logging

import xmlsec
from allauth.socialaccount.helpers import render_authentication_error
from allauth.socialaccount.providers.saml import views
from allauth.socialaccount.providers.saml.utils import get_app_or_404
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe
from onelogin.saml2.errors import OneLogin_Saml2_ValidationError

from accounts.saml import attributes, metadata
from accounts.saml.identity import NoStableIdentifier

logger = logging.getLogger(__name__)


@login_not_required
@require_safe
def describe(request: HttpRequest, organization_slug: str) -> HttpResponse:
    return HttpResponse(metadata.write(request, get_app_or_404(request, organization_slug)), content_type="text/xml")


@login_not_required
def finish(request: HttpRequest, organization_slug: str) -> HttpResponse:
    response: HttpResponse
    app = get_app_or_404(request, organization_slug)
    try:
        response = views.finish_acs(request, organization_slug=organization_slug)
    except NoStableIdentifier:
        problem = _(
            "%(provider)s has signed you in, but sent no lasting identifier, at most a transient NameID, so the portal "
            "would not know you next time. Ask its admins to release the attribute subject-id (%(subject)s) or "
            "eduPersonPrincipalName (%(principal)s) to this portal."
        ) % {"provider": app.name, "subject": attributes.SUBJECT_ID, "principal": attributes.PRINCIPAL_NAME}
        logger.warning("A SAML sign-in was refused: %s", problem)
        response = render(request, "problem.html", {"problem": problem}, status=403)
    except (xmlsec.Error, OneLogin_Saml2_ValidationError, SyntaxError, ValueError) as error:
        # The page is the one for a wrong signature. A different one would tell a sender what their text decrypts to.
        logger.error(
            "An answer from %s could not be read or decrypted (%s). Have its admin load the portal's metadata again.",
            app.name,
            error,
        )
        response = render_authentication_error(request, app.get_provider(request))
    return response
