"""These sections of the site file cover signing in, asking for access, making accounts, and help."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from clusters.site.types import File, Section, WebAddress

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
SLURM_NAME = r"^([a-z0-9_][a-z0-9_.-]{0,63})?$"
PLAIN_FOLDER = r"(/[\w@+-][\w.@+-]*)+/?"


def _encrypted(url: str) -> str:
    if url.startswith("http:") and urlsplit(url).hostname not in _LOOPBACK:
        raise ValueError("use an https:// address")
    return url


def _plain_folder(path: str) -> str:
    if path and not re.fullmatch(PLAIN_FOLDER, path, re.ASCII):
        raise ValueError("write a full path with no blanks, such as /srv/spaces")
    return path.rstrip("/")


Domain = Annotated[str, StringConstraints(to_lower=True, pattern=r"^(\*|(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]*)$")]
SecureAddress = Annotated[WebAddress, AfterValidator(_encrypted)]


class Provider(Section):
    id: str = Field(pattern=r"^[a-z0-9-]{1,30}$")
    title: str
    trust_email: bool = False
    provides_second_factor: bool = False
    username_claim: str = ""
    groups_claim: str = ""


class Oidc(Provider):
    server_url: SecureAddress
    client_id: str
    client_secret_file: File


class Saml(Provider):
    entity_id: str
    sso_url: SecureAddress
    certificate_file: File
    require_encryption: bool = False


class SignIn(Section):
    passwords: bool = True
    allowed_domains: list[Domain] = []
    second_factor_roles: list[Literal["student", "instructor", "reviewer", "admin"]] = []
    oidc: list[Oidc] = []
    saml: list[Saml] = []

    @property
    def providers(self) -> list[Provider]:
        return [*self.oidc, *self.saml]

    @property
    def takes_sign_ups_by_mail(self) -> bool:
        return self.passwords and bool(self.allowed_domains)

    def allows(self, email: str) -> bool:
        domain = email.rpartition("@")[2].lower()
        patterns = self.allowed_domains or ["*"]
        return any(domain.endswith(pattern[1:]) if pattern[0] == "*" else domain == pattern for pattern in patterns)

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        if len({provider.id for provider in self.providers}) < len(self.providers):
            raise ValueError("two providers have the same id")
        return self


class Access(Section):
    quorum: int = Field(1, ge=1)
    policy: str = ""
    require_ssh_key: bool = True
    default_days: int = Field(120, ge=1)
    max_days: int = Field(730, ge=1, le=36_500)
    grace_days: int = Field(14, ge=0, le=365)
    max_gpus: int = Field(4, ge=1)
    warn_days: list[Annotated[int, Field(ge=1, le=365)]] = [14, 3]

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default_days > self.max_days:
            raise ValueError("default_days must not be more than max_days")
        return self


class Question(Section):
    question: str
    answer: str


class Help(Section):
    contact: str = ""
    faq: list[Question] = []


class Ldap(Section):
    url: str = Field(pattern=r"^ldaps?://[^\s/]+$")
    ca_file: File | None = None
    bind_dn: str
    password_file: File
    people_dn: str
    groups_dn: str
    first_uid: int = Field(20_000, ge=1000)
    home_root: str = Field("/home", pattern=r"^/[\w/.-]+$")

    @property
    def needs_start_tls(self) -> bool:
        return self.url.startswith("ldap:") and urlsplit(self.url).hostname not in _LOOPBACK


class Provisioning(Section):
    accounts: Literal["helper", "ldap", "link"]
    helper: str = Field("/usr/local/sbin/gpu-portal-helper", pattern=r"^(/.+)?$")
    slurm_account: str = Field("", pattern=SLURM_NAME)
    link_domain: Annotated[str, StringConstraints(to_lower=True)] = ""
    write_authorized_keys: bool = True
    keys_token_file: File | None = None
    ldap: Ldap | None = None
    spaces_root: Annotated[str, AfterValidator(_plain_folder)] = ""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.accounts == "ldap") != bool(self.ldap):
            raise ValueError('accounts = "ldap" and a [clusters.provisioning.ldap] section go together')
        if not self.helper and (self.accounts != "link" or self.slurm_account):
            raise ValueError('without the helper, set accounts = "link" and leave slurm_account out')
        return self
