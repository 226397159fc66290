from django.apps import AppConfig


class SamlConfig(AppConfig):
    name = "accounts.saml"
    label = "saml_keys"  # django-allauth's app has the label "saml".
