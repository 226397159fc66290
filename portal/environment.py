"""This module reads the PORTAL_* variables, and stops with the name of one that is wrong."""

import os
import re
import secrets
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from clusters.site import Site, loading
from schedulers.errors import Refused

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def read(name: str, default: str = "") -> str:
    """Return the variable NAME, or the content of the file that NAME_FILE names."""
    if path := os.environ.get(f"{name}_FILE"):
        try:
            return Path(path).read_text("utf-8-sig").strip()
        except OSError as error:
            raise ImproperlyConfigured(f"{name}_FILE: {path} cannot be read: {error.strerror}.") from error
    return os.environ.get(name) or default


def url(name: str, schemes: tuple[str, ...], default: str = "") -> str:
    value = read(name, default)
    if value and urlsplit(value).scheme not in schemes:
        raise ImproperlyConfigured(f"{name} must start with {' or '.join(f'{scheme}://' for scheme in schemes)}")
    return value


def broker_url() -> str:
    """Return the broker's address with TLS verification on. Celery verifies nothing unless the address asks."""
    value = url("PORTAL_BROKER_URL", ("redis", "rediss"))
    address = urlsplit(value)
    if address.scheme != "rediss":
        return value
    options, verified = dict(parse_qsl(address.query)), {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    if any(options.get(name, wanted).lower().removeprefix("cert_") != wanted for name, wanted in verified.items()):
        raise ImproperlyConfigured(
            "PORTAL_BROKER_URL: the broker's certificate is always verified. Take out ssl_cert_reqs and "
            "ssl_check_hostname. For an authority of your own, add ?ssl_ca_certs=FILE."
        )
    return address._replace(query=urlencode(options | verified)).geturl()


def apps_url(base_url: str) -> str:
    """Return the address of sessions' web apps, with * for the session. Browsers take *.localhost to be loopback."""
    base = urlsplit(base_url)
    fallback = f"{base.scheme}://*.localhost:{base.port}" if base.hostname in LOOPBACK and base.port else ""
    value = read("PORTAL_APPS_URL", fallback).rstrip("/").lower()
    if value and not re.fullmatch(rf"{base.scheme}://\*(\.[a-z0-9-]+)+(:[0-9]{{1,5}})?", value):
        raise ImproperlyConfigured(f"PORTAL_APPS_URL must look like {base.scheme}://*.gpu-apps.example.edu")
    return value.removesuffix(":443" if base.scheme == "https" else ":80")


def data_dir() -> Path:
    fallback = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "gpu-portal"
    path = Path(read("PORTAL_DATA_DIR", str(fallback))).expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"PORTAL_DATA_DIR: {path} cannot be made: {error.strerror}.") from error
    return path


def secret_key(folder: Path) -> str:
    if given := read("PORTAL_SECRET_KEY"):
        return given
    path = folder / "secret-key"
    if not path.exists():
        # The file is linked into place whole, so that two processes starting together agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text().strip()


def site() -> Site:
    try:
        if target := read("PORTAL_SSH"):
            return loading.personal(target)
        return loading.load(Path(path)) if (path := read("PORTAL_SITE")) else loading.trial()
    except (loading.SiteError, Refused) as error:
        raise ImproperlyConfigured(str(error)) from error


def database(folder: Path) -> dict[str, Any]:
    if address := url("PORTAL_DATABASE_URL", ("postgresql", "postgres")):
        config: dict[str, Any] = environ.Env.db_url_config(address)
        config.setdefault("OPTIONS", {})["pool"] = {
            "min_size": 2,
            "max_size": 12,
            "timeout": 30,  # Requests queue here in a rush, and one that gives up is only sent again.
            "reconnect_timeout": 3,  # The pauses between tries double, so a longer one would outlast an outage.
        }
        config["OPTIONS"] |= _database_tls(config["HOST"], config["OPTIONS"])
        return config | {"CONN_HEALTH_CHECKS": True}
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": folder / "portal.sqlite3",
        # Taking the write lock at BEGIN makes a second writer wait, where it would otherwise fail.
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"},
    }


def _database_tls(host: str, options: dict[str, Any]) -> dict[str, str]:
    """Return options that verify TLS. By itself libpq verifies nothing, and drops TLS if the far end says so.

    A socket, loopback, or a name with no dot, such as a container's, is taken to be on this machine.
    """
    is_local = host in LOOPBACK or host.startswith(("/", "127.")) or not {".", ":"} & set(host)
    sslmode = options.get("sslmode") or os.environ.get("PGSSLMODE")
    if sslmode != "require" and (sslmode or is_local):
        return {}
    ca_file = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    # The libpq in psycopg's wheel does not know where this system keeps its authorities.
    return {"sslmode": "verify-full", "sslrootcert": ca_file or ssl.get_default_verify_paths().cafile or "system"}


def mail(folder: Path) -> dict[str, Any]:
    if address := url("PORTAL_EMAIL_URL", ("smtp", "smtp+tls", "smtp+ssl")):
        config: dict[str, Any] = environ.Env.email_url_config(address)
        return config
    return {"EMAIL_BACKEND": "django.core.mail.backends.filebased.EmailBackend", "EMAIL_FILE_PATH": folder / "mail"}
