"""Loads the templates that ship for Ray and Kubernetes. Each fills in the form, or is a YAML."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from accounts.models import User
from clusters.site import Cluster
from jobs.workloads import sharing


@dataclass(frozen=True)
class Preset:
    key: str
    title: str
    description: str
    transport: str
    for_admins: bool = False
    form: dict[str, object] = field(default_factory=dict)
    yaml: str = ""


@cache
def _shipped() -> list[Preset]:
    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return [Preset(path.stem, **tomllib.loads(path.read_text(encoding="utf-8"))) for path in paths]


def open_to(user: User, cluster: Cluster) -> dict[str, Preset]:
    """Return the user's templates for a cluster. Ray's templates also run on Slurm, in a Ray of the job's own."""
    transport = "ray" if cluster in sharing.own_ray_clusters(user) else cluster.transport
    fitting = (preset for preset in _shipped() if preset.transport == transport)
    return {preset.key: preset for preset in fitting if user.is_admin or not preset.for_admins}
