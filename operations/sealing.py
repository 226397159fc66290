"""This module encrypts the secrets in a backup with a key made from PORTAL_SECRET_KEY, which no backup holds."""

import base64
import json
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac


@dataclass(frozen=True)
class Secret:
    """A secret that cannot be decrypted gets a value that nobody knows, so nothing that it guarded falls open."""

    replacement: Callable[[], Any]
    advice: str


def _random_factor() -> dict[str, Any]:
    return {"secret": base64.b32encode(secrets.token_bytes(20)).decode(), "seed": secrets.token_hex(40), "used_mask": 0}


SECRETS = {
    ("mfa_authenticator", "data"): Secret(_random_factor, "second factors, which an admin must reset"),
    ("api_webhook", "secret"): Secret(
        lambda: f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}", "webhooks, which must be made again"
    ),
    ("courses_course", "join_secret"): Secret(lambda: secrets.token_urlsafe(18), "links to join by, which are new"),
    ("lti_toolkey", "pem"): Secret(str, "LTI keys, which learning platforms must read again"),
    ("saml_keys_keypair", "pem"): Secret(str, "SAML keys, so each provider must load the portal's metadata again"),
    ("interactive_session", "report"): Secret(lambda: None, "live sessions, which the portal looks up again"),
}


class Seal:
    def __init__(self) -> None:
        key = salted_hmac("operations.sealing", "backup", algorithm="sha256").digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        self.lost: Counter[str] = Counter()  # This counts what could not be decrypted, by its advice.

    def encrypt(self, value: Any) -> Any:
        is_passkey = isinstance(value, dict) and "credential" in value  # Only its public half is stored.
        if not value or is_passkey:
            return value
        return {"sealed": self._cipher.encrypt(json.dumps(value).encode()).decode()}

    def decrypt(self, value: Any, secret: Secret) -> Any:
        """Decrypt the value if it is encrypted. Release 0.1.0 wrote secrets in the clear."""
        if not (isinstance(value, dict) and "sealed" in value):
            return value
        try:
            return json.loads(self._cipher.decrypt(value["sealed"]))
        except InvalidToken:
            self.lost[secret.advice] += 1
            return secret.replacement()
