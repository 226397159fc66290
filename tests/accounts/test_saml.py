"""Signing in through a real SAML provider, which knows the portal only from its metadata."""

import base64

import pytest
import xmlsec
from allauth.socialaccount.models import SocialAccount
from django.test import Client
from lxml import etree
from onelogin.saml2.utils import OneLogin_Saml2_Utils as Saml
from onelogin.saml2.xml_utils import OneLogin_Saml2_XML as SamlXml

from accounts.models import User
from accounts.saml.attributes import DISPLAY_NAME, IDENTIFIERS, MAIL, PRINCIPAL_NAME, SUBJECT_ID
from accounts.saml.models import KeyPair
from tests.support.people import configure, person
from tests.support.saml_provider import SamlProvider

BASE = "/accounts/saml/uni"
ADA = {MAIL: "ada@example.edu", DISPLAY_NAME: "Ada Lovelace"}


def metadata():
    return Client(HTTP_HOST="localhost").get(f"{BASE}/metadata/").content


@pytest.fixture
def provider(app, tmp_path):
    provider = SamlProvider(tmp_path / "provider")
    configure(app, sign_in={"saml": [provider.site | {"trust_email": True}]})
    provider.register(metadata())
    with provider.running():
        yield provider


def sign_in(provider, attributes, **options):
    """Return the last page, with the user who is then signed in and the provider's answer."""
    provider.release(attributes, **options)
    client = Client(HTTP_HOST="localhost")
    address, fields = provider.answer(client.post(f"{BASE}/login/").url)
    page = client.post(address, fields, follow=True)
    page.user = User.objects.filter(pk=client.session.get("_auth_user_id")).first()
    page.answer = base64.b64decode(fields["SAMLResponse"]).decode()
    return page


def signed_in_before(uid, attributes):
    """Return a person as release 0.1.0 stored them after a sign-in."""
    user = person(email=attributes.get(MAIL, ""))
    extra_data = {name: [value] for name, value in attributes.items()}
    SocialAccount.objects.create(user=user, provider="uni", uid=uid, extra_data=extra_data)
    return user


def test_an_encrypted_assertion_signs_in_the_same_person_and_a_transient_one_nobody(app, provider, caplog):
    configure(app, sign_in={"saml": [provider.site]})
    for attributes in ({}, ADA):
        refused = sign_in(provider, attributes)
        assert refused.status_code == 403
        assert f"release the attribute subject-id ({SUBJECT_ID})" in refused.text
    assert SUBJECT_ID in caplog.text
    assert not User.objects.exists()

    configure(app, sign_in={"saml": [provider.site | {"trust_email": True}]})
    assert sign_in(provider, ADA).status_code == 403
    first = sign_in(provider, ADA | {SUBJECT_ID: "a1@example.edu"})
    assert "EncryptedAssertion" in first.answer
    assert "ada@example.edu" not in first.answer
    assert (first.user.name, first.user.email) == ("Ada Lovelace", "ada@example.edu")
    married = {SUBJECT_ID: "a1@example.edu", MAIL: "king@example.edu"}
    assert sign_in(provider, married).user == first.user
    assert sign_in(provider, married, encrypted=False).user == first.user

    configure(app, sign_in={"saml": [provider.site | {"require_encryption": True}]})
    assert sign_in(provider, married, encrypted=False).user is None
    assert sign_in(provider, married).user == first.user


def test_people_from_the_first_release_stay_the_same_people(app, provider):
    by_name = signed_in_before("ada@uni", {PRINCIPAL_NAME: "ada@uni"})
    by_name_id = signed_in_before("n-42", {})
    by_address = signed_in_before("_transient", {MAIL: "eve@example.edu"})
    assert sign_in(provider, {PRINCIPAL_NAME: "ada@uni"}, encrypted=False).user == by_name
    assert sign_in(provider, {}, name_id="n-42").user == by_name_id
    assert sign_in(provider, {MAIL: "eve@example.edu"}).user == by_address

    # The provider has read the new metadata, and releases more.
    assert sign_in(provider, {PRINCIPAL_NAME: "ada@uni", SUBJECT_ID: "a1@uni"}).user == by_name
    assert sign_in(provider, {SUBJECT_ID: "b2@uni"}, name_id="n-42").user == by_name_id
    assert sign_in(provider, {SUBJECT_ID: "c3@uni", MAIL: "eve@example.edu"}).user == by_address
    assert User.objects.count() == 3

    successor = sign_in(provider, ADA | {PRINCIPAL_NAME: "ada@uni", SUBJECT_ID: "d4@uni"}).user
    assert successor.email == "ada@example.edu"
    assert User.objects.count() == 4


def test_the_metadata_is_valid_and_an_outdated_copy_of_it_is_explained(provider, caplog):
    described, attributes = etree.fromstring(metadata()), ADA | {SUBJECT_ID: "a1@uni"}
    assert not isinstance(SamlXml.validate_xml(described, "saml-schema-metadata-2.0.xsd"), str)
    assert "validUntil" not in described.attrib
    assert set(IDENTIFIERS) < set(described.xpath("//*[local-name()='RequestedAttribute']/@Name"))

    KeyPair.objects.all().delete()
    failed = sign_in(provider, attributes)
    assert failed.user is None
    assert "The campus sign-in failed" in failed.text
    assert "load the portal's metadata again" in caplog.text
    provider.register(metadata())
    assert sign_in(provider, attributes).user.email == "ada@example.edu"


def test_an_assertion_encrypted_as_shibboleth_does_is_read(app, provider):
    """Shibboleth uses AES-GCM, and SimpleSAMLphp only AES-CBC. So its answer is encrypted and signed again here."""
    provider.release(ADA | {SUBJECT_ID: "a1@uni"}, encrypted=False)
    client, constants = Client(HTTP_HOST="localhost"), xmlsec.constants
    address, fields = provider.answer(client.post(f"{BASE}/login/").url)
    response = etree.fromstring(base64.b64decode(fields["SAMLResponse"]))
    response.remove(response.find("{*}Signature"))
    assertion = response.find("{*}Assertion")
    response.remove(assertion)
    data = xmlsec.template.encrypted_data_create(response, constants.TransformAes128Gcm, type=constants.TypeEncElement)
    xmlsec.template.encrypted_data_ensure_cipher_value(data)
    key_info = xmlsec.template.encrypted_data_ensure_key_info(data, ns="ds")
    wrapped_key = xmlsec.template.add_encrypted_key(key_info, constants.TransformRsaOaep)
    xmlsec.template.encrypted_data_ensure_cipher_value(wrapped_key)
    certificate = Saml.format_cert(etree.fromstring(metadata()).findtext(".//{*}X509Certificate"))
    keys = xmlsec.KeysManager()
    keys.add_key(xmlsec.Key.from_memory(certificate, constants.KeyDataFormatCertPem))
    context = xmlsec.EncryptionContext(keys)
    context.key = xmlsec.Key.generate(constants.KeyDataAes, 128, constants.KeyDataTypeSession)
    encrypted = etree.SubElement(response, "{urn:oasis:names:tc:SAML:2.0:assertion}EncryptedAssertion")
    encrypted.append(context.encrypt_binary(data, etree.tostring(assertion)))
    signed = Saml.add_sign(response, *((provider.folder / name).read_text() for name in ("key", "cert")))
    client.post(address, {"SAMLResponse": base64.b64encode(signed).decode()}, follow=True)
    assert client.get("/").status_code == 200
