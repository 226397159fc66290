"""The portal signs what it sends to platforms with one key, which is made when it is first needed."""

from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
from pylti1p3.dynamic_registration import generate_key_pair
from pylti1p3.registration import Registration

from courses.lti.models import Platform, ToolKey

KEY_BITS = 3072


def public_set() -> dict[str, Any]:
    return {"keys": [Registration.get_jwk(_load()[1])]}


def registration(platform: Platform) -> Registration:
    """Describe the platform and the portal's key to the library."""
    private, public = _load()
    found = Registration().set_issuer(platform.issuer).set_client_id(platform.client_id)
    found.set_auth_token_url(platform.oauth_url).set_auth_audience(platform.audience)
    return found.set_tool_private_key(private).set_tool_public_key(public)


def _load() -> tuple[Any, str]:
    row, _is_new = ToolKey.objects.get_or_create(pk=1)
    if not row.pem:  # Of two processes, the first one's key stands.
        ToolKey.objects.filter(pk=1, pem="").update(pem=generate_key_pair(KEY_BITS)[0])
        row.refresh_from_db()
    return _parse(row.pem)


@lru_cache(maxsize=1)
def _parse(pem: str) -> tuple[Any, str]:
    """Return the private key as an object, which the library passes on, since parsing takes longer than signing."""
    key = load_pem_private_key(pem.encode(), None)
    return key, key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
