"""Identity providers encrypt assertions to the portal's key pair, which is made when it is first needed."""

from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from django.utils import timezone

from accounts.saml.models import KeyPair

KEY_BITS = 3072
LIFETIME = timedelta(days=20 * 365)  # Providers trust the key because it is in the metadata, whatever its dates.
_CERTIFICATE_START = "-----BEGIN CERTIFICATE-----"


def load() -> tuple[str, str]:
    """Return the private key and the certificate, as PEM."""
    row, _is_new = KeyPair.objects.get_or_create(pk=1)
    if not row.pem:
        KeyPair.objects.filter(pk=1, pem="").update(pem=_generate())  # Of two processes, the first one's stands.
        row.refresh_from_db()
    key, start, certificate = row.pem.partition(_CERTIFICATE_START)
    return key, start + certificate


def _generate() -> str:
    key, now = rsa.generate_private_key(65537, KEY_BITS), timezone.now()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "GPU Portal")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (private + certificate.public_bytes(Encoding.PEM)).decode()
