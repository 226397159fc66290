"""An OpenID Connect provider: django-oauth-toolkit, which signs in whoever types an address.

Arguments: a port, a folder for its database, and the client's redirect address.
"""

import sys
from importlib import import_module

import django
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import rsa
from django.conf import settings
from django.contrib import auth
from django.core.management import call_command
from django.http import HttpResponse, HttpResponseRedirect
from django.urls import include, path

port, folder, redirect_uri = sys.argv[1:]
key = rsa.generate_private_key(65537, 2048).private_bytes(ser.Encoding.PEM, ser.PrivateFormat.PKCS8, ser.NoEncryption())
settings.configure(
    SECRET_KEY="provider",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF="__main__",
    LOGIN_URL="/login/",
    SESSION_COOKIE_NAME="provider",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "oauth2_provider"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/provider.sqlite3"}},
    OAUTH2_PROVIDER={
        "OIDC_ENABLED": True,
        "OIDC_RSA_PRIVATE_KEY": key.decode(),
        "OAUTH2_VALIDATOR_CLASS": "__main__.Validator",
        "SCOPES": {name: name for name in ("openid", "profile", "email")},
    },
)
django.setup()


class Validator(import_module("oauth2_provider.oauth2_validators").OAuth2Validator):
    oidc_claim_scope = None

    def get_additional_claims(self, request):
        own = {"uid": request.user.username.partition("@")[0], "groups": request.user.last_name.split()}
        return own | {"email": request.user.username, "name": "Zoë Ørsted", "preferred_username": "root"}


def login(request):
    if request.method == "GET":
        return HttpResponse('<form method="post"><label>Campus address <input name="who"></label></form>')
    groups = {"last_name": request.POST.get("groups", "")}
    auth.login(request, auth.get_user_model().objects.update_or_create(groups, username=request.POST["who"])[0])
    return HttpResponseRedirect(request.GET["next"])


urlpatterns = [path("login/", login), path("o/", include("oauth2_provider.urls"))]
call_command("migrate", verbosity=0)
import_module("oauth2_provider.models").Application.objects.create(
    client_id="portal",
    client_secret="secret",
    client_type="confidential",
    authorization_grant_type="authorization-code",
    redirect_uris=redirect_uri,
    algorithm="RS256",
    skip_authorization=True,
)
call_command("runserver", f"127.0.0.1:{port}", use_reloader=False, skip_checks=True)
