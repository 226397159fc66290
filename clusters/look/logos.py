"""This module says which files can be a logo, and how one is served so that it is only ever a picture."""

from contextlib import suppress
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

MAX_BYTES = 500 * 1024
# An SVG can hold script. None runs inside <img>, and these headers cover whoever opens the logo's own address.
HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:",
    "Content-Disposition": "attachment",
}


def media_type(content: bytes) -> str:
    """Return the picture's type, by its content and never by its name."""
    if len(content) > MAX_BYTES:
        raise ValidationError(_("The logo is over %d KB. Export it at about 100 pixels high.") % (MAX_BYTES // 1024))
    if content.startswith(b"\x89PNG\r\n\x1a\n") and b"IEND" in content:
        return "image/png"
    if content.startswith(b"\xff\xd8\xff") and b"\xff\xd9" in content:
        return "image/jpeg"
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return "image/webp"
    with suppress(ParseError, ValueError, LookupError):  # The last two are for entities and unknown encodings.
        if ElementTree.fromstring(content).tag == "{http://www.w3.org/2000/svg}svg":
            return "image/svg+xml"
    raise ValidationError(_("This is not a whole PNG, JPEG, WebP or plain SVG picture. Export the logo as a PNG."))
