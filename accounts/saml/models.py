from django.db import models


class KeyPair(models.Model):
    """The one row is in the database, so that every web process has the same key, and a restore keeps it."""

    pem = models.TextField(blank=True, help_text="The private key, then its certificate. Empty until it is made.")

    def __str__(self) -> str:
        return "The portal's SAML key pair"
