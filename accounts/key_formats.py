"""This module reads an SSH public key however it was saved or pasted. No message quotes the text: it may be secret."""

import base64
import hashlib
import re
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import rsa
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

MAX_BYTES = 32 * 1024
_MAX_BODY = 3000  # An RSA key of 16384 bits takes 2,764 characters.
RSA_BITS = range(2048, 16385)
KINDS = {
    "ssh-ed25519": "Ed25519",
    "ssh-rsa": "RSA",
    **{f"ecdsa-sha2-nistp{bits}": "ECDSA" for bits in (256, 384, 521)},
    "sk-ssh-ed25519@openssh.com": "Ed25519 security key",
    "sk-ecdsa-sha2-nistp256@openssh.com": "ECDSA security key",
}

# This matches headers, and the start of a body that was copied alone: OpenSSH, then RSA, Ed25519 and EC in DER.
_PRIVATE = re.compile(
    r"PRIVATE KEY|Private-Lines|Private-MAC|b3BlbnNzaC1rZXkt|MII...IBA[AD]|MC4CAQAwBQYDK2Vw|M(?:HcCAQEE|IG.AgE[AB])"
)
_KIND = re.compile(r"(?<![\w-])(?:sk-)?(?:ssh-(?:ed25519|rsa|dss)|ecdsa-sha2-)[\w@.-]{0,60}(?=[\s>]+AAAA)", re.ASCII)
_OPTION = re.compile(
    r'[a-z]="|(?:^|[\s,])(?:no-[\w-]+|restrict|cert-authority|verify-required|pty|[\w-]{1,10}-forwarding)(?:[\s,]|$)',
    re.IGNORECASE,
)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{40}")


@dataclass(frozen=True)
class PublicKey:
    kind: str
    blob: bytes
    comment: str

    @property
    def line(self) -> str:
        return f"{self.kind} {base64.b64encode(self.blob).decode()}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.line)


def fingerprint(line: str) -> str:
    """Return the fingerprint of a "TYPE BASE64" line, as `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def is_private(text: str) -> bool:
    # A public key's own body may by chance hold one of the short patterns, but never at the start of a word.
    return any(found.start() == 0 or not text[found.start() - 1].isalnum() for found in _PRIVATE.finditer(text))


def may_be_secret(text: str) -> bool:
    """Return False only if the text is safe to show: it has no encoded data, or all of that follows a key type."""
    kind = _KIND.search(text[:MAX_BYTES])
    return is_private(text) or len(text) > MAX_BYTES or bool(_BASE64_RUN.search(text[: kind.start() if kind else None]))


def parse(text: str) -> PublicKey:
    if is_private(text):
        raise ValidationError(
            _(
                "That is your private key, which must never leave your computer. It was not saved. Make a new key "
                "pair, stop using this one, and add the file whose name ends in .pub."
            ),
            code="private",
        )
    if len(text) > MAX_BYTES:
        raise ValidationError(_("This is too long to be a public key. Add the file whose name ends in .pub."))
    text = "\n".join(" ".join(line.split()) for line in _INVISIBLE.sub("", text).splitlines())
    kinds, blocks = list(_KIND.finditer(text)), re.findall("BEGIN [A-Z0-9 ]{0,10}PUBLIC KEY|Public-Lines:", text)
    if len(kinds) + len(blocks) > 1:
        raise ValidationError(_("There are several keys here. Add them one at a time."))
    if kinds:
        before = text[: kinds[0].start()]
        if _OPTION.search(before) or before.rpartition("\n")[2].strip(" \t\"'`>“”"):
            message = _("Options such as command= cannot be used. Remove everything before %s.")
            raise ValidationError(message % kinds[0][0][:40])
        return _parse_body(text[kinds[0].end() :], kinds[0][0])
    if pem := re.search(r"-----BEGIN (RSA )?PUBLIC KEY-----[^-]*-----END (RSA )?PUBLIC KEY-----", text):
        return _parse_body(_from_pem(pem[0]))
    # RFC 4716 and PuTTY files have headers, which may go on over several lines, and then the body.
    text = text.replace("\\\n", "")
    comment = re.search(r'^Comment: *"?(.*?)"?$', text, re.MULTILINE | re.IGNORECASE)
    if body := re.search(r"^AAAA", text, re.MULTILINE):
        key = _parse_body(text[body.start() :])
        return PublicKey(key.kind, key.blob, _clean_comment(comment[1]) if comment else key.comment)
    if re.search("SHA256:|MD5:", text):
        raise ValidationError(_("That is a key's fingerprint. Add the content of the .pub file instead."))
    raise ValidationError(_("No public key was found. It is one line that starts with ssh-ed25519 or ssh-rsa."))


def _parse_body(text: str, stated_kind: str = "") -> PublicKey:
    """Join words until they make a whole key, since the body may be wrapped. The rest of that line is the comment."""
    body = ""
    for word in re.finditer(r"[\s>]*([A-Za-z0-9+/=]+)|.", text, re.DOTALL):
        if not word[1] or len(body) > _MAX_BODY:
            break
        body += word[1]
        if len(body) % 4 == 0 and (key := _decode_key(body)):
            if stated_kind not in ("", key[0]):
                break
            return PublicKey(*key, _clean_comment(text[word.end() :].partition("\n")[0]))
    raise ValidationError(_("The key is cut short or damaged. Copy the whole .pub file again, or upload it."))


def _decode_key(body: str) -> tuple[str, bytes] | None:
    try:
        blob = base64.b64decode(body, validate=True)
        length = int.from_bytes(blob[:4])
        kind = blob[4 : 4 + length].decode("ascii")
    except ValueError:
        return None
    if len(kind) < length:
        return None
    if "-cert-" in kind:
        raise ValidationError(_("That is a certificate. Add the plain key: the .pub file with no -cert in its name."))
    if kind not in KINDS:
        raise ValidationError(_("This kind of key is not accepted. Make a new one with: ssh-keygen -t ed25519"))
    try:
        key = ser.load_ssh_public_key(f"{kind} {body}".encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None
    if isinstance(key, rsa.RSAPublicKey) and key.key_size not in RSA_BITS:
        message = _("This RSA key has %d bits, and 2048 to 16384 are accepted. Make one with: ssh-keygen -t ed25519")
        raise ValidationError(message % key.key_size)
    if not kind.startswith("sk-"):  # Encode it again, because one RSA key can be encoded in several ways.
        blob = base64.b64decode(key.public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH).split()[1])
    return kind, blob


def _from_pem(text: str) -> str:
    try:
        key = ser.load_pem_public_key(text.encode(errors="replace"))
        return key.public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH).decode().split()[1]
    except (ValueError, UnsupportedAlgorithm):
        return ""


def _clean_comment(comment: str) -> str:
    return "".join(filter(str.isprintable, comment)).strip(" \"'`“”")[:100]
