"""These are the attributes that the portal reads from an assertion."""

SUBJECT_ID = "urn:oasis:names:tc:SAML:attribute:subject-id"
PAIRWISE_ID = "urn:oasis:names:tc:SAML:attribute:pairwise-id"
PRINCIPAL_NAME = "urn:oid:1.3.6.1.4.1.5923.1.1.1.6"
MAIL = "urn:oid:0.9.2342.19200300.100.1.3"
DISPLAY_NAME = "urn:oid:2.16.840.1.113730.3.1.241"
COMMON_NAME = "urn:oid:2.5.4.3"

# The best comes first. A campus may give an eduPersonPrincipalName to someone else after its holder has left.
IDENTIFIERS = [SUBJECT_ID, PAIRWISE_ID, PRINCIPAL_NAME]
MAPPING = {
    "email": [MAIL, "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/emailaddress"],
    "name": [DISPLAY_NAME, COMMON_NAME],
}
# Some providers release only what is asked for, so this has every identifier that someone may be known by.
REQUESTED = {
    "subject-id": SUBJECT_ID,
    "pairwise-id": PAIRWISE_ID,
    "eduPersonPrincipalName": PRINCIPAL_NAME,
    "mail": MAIL,
    "displayName": DISPLAY_NAME,
    "cn": COMMON_NAME,
}
