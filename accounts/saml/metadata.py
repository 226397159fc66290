"""This module writes the metadata from which a provider's admin registers the portal."""

from typing import Any
from xml.sax.saxutils import escape

from allauth.socialaccount.providers.saml.utils import build_saml_config
from django.conf import settings
from django.http import HttpRequest
from lxml import etree
from onelogin.saml2.settings import OneLogin_Saml2_Settings

from accounts.saml.attributes import REQUESTED

_URI_NAMES = "urn:oasis:names:tc:SAML:2.0:attrname-format:uri"
# The OASIS profile for subject identifiers has a service ask for one in this way.
_ASK_FOR_AN_IDENTIFIER = f"""<Extensions xmlns="urn:oasis:names:tc:SAML:2.0:metadata">
  <EntityAttributes xmlns="urn:oasis:names:tc:SAML:metadata:attribute">
    <Attribute xmlns="urn:oasis:names:tc:SAML:2.0:assertion" NameFormat="{_URI_NAMES}"
      Name="urn:oasis:names:tc:SAML:profiles:subject-id:req"><AttributeValue>any</AttributeValue></Attribute>
  </EntityAttributes>
</Extensions>"""


def write(request: HttpRequest, app: Any) -> bytes:
    config = build_saml_config(request, app.settings, app.client_id)
    # Only so does the library offer the key for encryption. Its default expiry would end a saved copy in two days.
    config["security"] |= {"wantAssertionsEncrypted": True, "metadataValidUntil": ""}
    config["sp"]["attributeConsumingService"] = {
        "serviceName": escape(settings.SITE.name),
        "requestedAttributes": [
            {"name": name, "friendlyName": label, "nameFormat": _URI_NAMES} for label, name in REQUESTED.items()
        ],
    }
    root = etree.fromstring(OneLogin_Saml2_Settings(config, sp_validation_only=True).get_sp_metadata())
    root.insert(0, etree.fromstring(_ASK_FOR_AN_IDENTIFIER))
    etree.indent(root)
    return bytes(etree.tostring(root, encoding="utf-8", xml_declaration=True))
