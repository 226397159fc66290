"""This package adds to django-allauth's SAML a key pair, stable identifiers and fuller metadata."""
