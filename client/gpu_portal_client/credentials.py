"""This module stores which portal the commands talk to, and with which token."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from gpu_portal_client.errors import Failure

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Login(NamedTuple):
    url: str
    token: str
    ca_file: str = ""


def path() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
    return Path(folder, "gpu-portal", "login.json")


def load() -> Login:
    """Return the login from the environment or the file. A stored token goes only to its own portal."""
    url, token = os.environ.get("GPU_PORTAL_URL"), os.environ.get("GPU_PORTAL_TOKEN")
    if url and token:
        return Login(checked_url(url), checked_token(token))
    if url or token:
        raise Failure("Set both GPU_PORTAL_URL and GPU_PORTAL_TOKEN, or neither.")
    try:
        stored = Login(**json.loads(path().read_bytes()))
        return Login(checked_url(stored.url), checked_token(stored.token), str(stored.ca_file))
    except FileNotFoundError:
        raise Failure("You are not logged in. Run: gpu-portal login URL", "unauthorized") from None
    except (ValueError, TypeError, AttributeError):
        raise Failure(f"{path()} is damaged. Run gpu-portal login again.") from None


def save(login: Login) -> None:
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path().parent, delete=False) as file:  # Only its owner can read it.
        json.dump(login._asdict(), file)
    os.replace(file.name, path())


def checked_url(text: str) -> str:
    """Return the portal's origin, from the address of any of its pages."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not (is_address and re.fullmatch(r"[\w.:\[\]-]+", parts.netloc)):
        raise Failure("Write the portal's address as in your browser, such as https://gpu.example.edu")
    if parts.scheme == "http" and parts.hostname not in _LOOPBACK:
        raise Failure("Over http:// anyone on the way could read your token. Use https://.")
    return f"{parts.scheme}://{parts.netloc}"


def checked_token(text: str) -> str:
    if not re.fullmatch(r"gpp_[\w-]{1,200}", token := text.strip(), re.ASCII):
        raise Failure("That is not a token. Copy all of it: it starts with gpp_.", "unauthorized")
    return token
