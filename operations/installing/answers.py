"""`gpu-portal init` asks these questions and checks the answers."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from clusters.site.people import PLAIN_FOLDER

_HOST = r"[a-z0-9]([a-z0-9.-]{0,200}[a-z0-9])?"
_PORT = r"(:[1-9][0-9]{0,3}|:[1-5][0-9]{4})?"
_UNIX_NAME = r"(?!root$)[a-z_][a-z0-9_-]{0,31}"


@dataclass(frozen=True)
class Question:
    words: str
    example: str
    pattern: str
    is_needed: bool = False

    def fault(self, answer: str) -> str:
        fits = re.fullmatch(self.pattern, answer, re.ASCII) if answer else not self.is_needed
        return "" if fits else f"Write it like {self.example}"


QUESTIONS = {
    "ssh": Question("The login node, as you reach it over SSH", "you@login.example.edu", r"\S+", is_needed=True),
    "url": Question("The portal's address", "https://gpu.example.edu", rf"https://{_HOST}{_PORT}/?", is_needed=True),
    "apps_url": Question(
        "The address of notebooks, if it has one yet",
        "https://*.gpu-apps.example.edu",
        rf"https://\*\.{_HOST}{_PORT}/?",
    ),
    "domain": Question("The mail domain of people who may sign up, if any", "example.edu", rf"(\*\.)?{_HOST}"),
    "email_url": Question("The mail server, if you know it", "smtp://mail.example.edu", r"smtp(\+tls|\+ssl)?://\S+"),
}
# This is asked only with --with-helper.
SPACES_ROOT = Question(
    "The folder for courses' shared spaces, which every node mounts, if any", "/srv/spaces", PLAIN_FOLDER
)
OPTIONS = {
    "poll_user": Question("The portal's own account", "gpuportal", _UNIX_NAME),
    "link_domain": Question("The mail domain whose names are the Unix names", "example.edu", _HOST),
    "group": Question("The group of the cluster's users", "hpc-users", r"\w[\w .@-]{0,255}"),
    "sudo_group": Question("The group of the portal's users", "students", _UNIX_NAME),
}


@dataclass(frozen=True)
class Answers:
    ssh: str
    url: str
    apps_url: str
    domain: str
    email_url: str
    poll_user: str
    link_domain: str
    group: str
    sudo_group: str
    with_helper: bool
    run_with: str
    spaces_root: str = ""

    @property
    def variables(self) -> dict[str, str]:
        """Return the environment variables for the portal and its proxy."""
        url, apps_url = self.url.rstrip("/").removesuffix(":443"), self.apps_url.rstrip("/")
        hosts = {"PORTAL_HOST": urlsplit(url).hostname or "", "PORTAL_APPS_HOST": urlsplit(apps_url).hostname or ""}
        return {"PORTAL_URL": url, "PORTAL_APPS_URL": apps_url} | hosts
