"""This is the site file's [api] section. docs/api.md describes each key."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from clusters.site.types import Section

_ORIGIN = re.compile(r"(https?)://([a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?", re.ASCII | re.IGNORECASE)


def origin_of(url: str) -> str:
    """Return SCHEME://HOST:PORT, but only for the plainest address, so that no two parsers can see two hosts in it."""
    found = _ORIGIN.match(url)
    if not (found and re.fullmatch(r"([/?][!-\[\]-~]*)?", url[found.end() :])):
        return ""
    scheme = found[1].lower()
    port = int(found[3] or (443 if scheme == "https" else 80))
    return f"{scheme}://{found[2].lower()}:{port}" if 0 < port < 2**16 else ""


def _host(entry: str) -> str:
    url = (entry if "://" in entry else f"https://{entry}").removesuffix("/")
    if not (_ORIGIN.fullmatch(url) and origin_of(url)):
        raise ValueError("write it as HOST, HOST:PORT or http://HOST:PORT, with no path and no wildcard")
    return origin_of(url)


class Api(Section):
    calls_per_minute: int = Field(1200, ge=1, le=10**9)
    max_token_days: int = Field(365, ge=1, le=3650)
    webhook_hosts: list[Annotated[str, AfterValidator(_host)]] = []

    def allows_webhook(self, url: str) -> bool:
        return origin_of(url) in self.webhook_hosts
