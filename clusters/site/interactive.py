"""This is the site file's [clusters.interactive] section. docs/interactive.md describes each key."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from clusters.site.types import Section, WebAddress


class App(Section):
    name: str = Field(pattern=r"^[a-z][a-z0-9-]{0,31}$")
    title: str = Field(min_length=1)
    description: str = ""
    command: str = ""
    protocol: Literal["http", "vnc", "terminal", "ssh"] = "http"
    port: int | None = Field(None, ge=1024, le=65535)
    guards_itself: bool = False
    program: str = Field("", pattern=r"^(\w[\w.-]*)?$")
    packages: list[str] = []
    wants_gpu: bool = True

    @model_validator(mode="after")
    def _listens_somewhere(self) -> Self:
        if self.protocol in ("http", "vnc") and not self.command.strip():
            raise ValueError("give the command that starts it")
        if self.protocol in ("http", "vnc") and not (self.port or re.search(r"\$\{?(PORT|SOCKET)\b", self.command)):
            raise ValueError("make the command listen on $PORT or $SOCKET, or give its port")
        if self.packages and not self.program:
            raise ValueError("name the program that the packages bring")
        return self


class Interactive(Section):
    max_hours: float | None = Field(None, ge=1 / 60, le=10_000)
    idle_minutes: float = Field(60, ge=0, le=10**6)
    countdown_minutes: float = Field(10, gt=0, le=10**6)
    login_shell: bool = False
    direct: bool = False
    jupyterhub_url: WebAddress | None = None
    hide: list[str] = []
    apps: list[App] = []

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({app.name for app in self.apps}) < len(self.apps):
            raise ValueError("two apps have the same name")
        return self
