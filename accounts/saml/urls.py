from django.apps import apps
from django.urls import path

urlpatterns = []
if apps.is_installed("allauth.socialaccount.providers.saml"):
    from accounts.saml import views

    urlpatterns += [
        path("<str:organization_slug>/metadata/", views.describe, name="saml_metadata"),
        path("<str:organization_slug>/acs/finish/", views.finish, name="saml_finish_acs"),
    ]
