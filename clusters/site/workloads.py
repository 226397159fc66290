"""These sections of the site file describe a Ray endpoint and a Kubernetes cluster."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from clusters.site.types import File, Section, WebAddress
from schedulers.https import Endpoint
from schedulers.kubernetes.namespaces import check_prefix


class Service(Section):
    url: str
    basic_file: File | None = None
    token_file: File | None = None
    ca_file: File | None = None
    pinned_certificate_file: File | None = None
    max_hours: int = Field(168, ge=1, le=8760)
    autoscaling: bool = False
    dashboard_url: WebAddress | None = None
    dashboard_roles: list[Literal["student", "instructor", "reviewer", "admin"]] = ["admin"]

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.url, self.basic_file, self.token_file, self.ca_file, self.pinned_certificate_file)

    @model_validator(mode="after")
    def _is_an_endpoint(self) -> Self:
        assert self.endpoint
        if "@" in (self.dashboard_url or "").split("://")[-1].partition("/")[0]:
            raise ValueError("dashboard_url is shown to people, so it cannot hold credentials")
        return self


class Ray(Service):
    """An endpoint with none of these three keys takes no jobs, since its users could read and stop each other's."""

    person: str = ""
    project: str = ""
    shared: bool = False

    @property
    def serves_anyone(self) -> bool:
        return bool(self.person or self.project or self.shared)

    @model_validator(mode="after")
    def _serves_one_kind(self) -> Self:
        if bool(self.person) + bool(self.project) + self.shared > 1:
            raise ValueError("give only one of person, project and shared")
        return self


class Kubernetes(Service):
    namespace_prefix: Annotated[str, AfterValidator(check_prefix)] = "portal"
    default_image: str = Field("python:3.12-slim", pattern=r"^[!-~]{1,500}$")
    cpus_per_person: int = Field(16, ge=0)  # 0 is no limit, here and in the next.
    memory_gb_per_person: int = Field(64, ge=0)
    reachable_networks: list[IPvAnyNetwork] = []
