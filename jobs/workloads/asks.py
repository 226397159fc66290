"""What a job's YAML asks for, in the same terms for Ray and Kubernetes."""

import math
from dataclasses import dataclass

from accounts.models import User
from clusters.site import Cluster
from schedulers.errors import Refused
from schedulers.kubernetes import request as kubernetes
from schedulers.ray import code
from schedulers.ray import request as ray


@dataclass(frozen=True)
class Ask:
    name: str
    account: str
    gpus: float
    gpu_type: str
    cpus: float
    memory_mib: int | None
    seconds: int | None
    code: str  # The digest of an upload.
    is_trusted: bool  # It adds capabilities, which only an admin's job may.

    @property
    def whole_gpus(self) -> dict[str, int]:
        return {self.gpu_type: math.ceil(self.gpus)} if self.gpus else {}


def read(user: User, cluster: Cluster, script: str) -> Ask:
    """Raises Refused for what this user may not send."""
    asked: ray.RayRequest | kubernetes.KubernetesRequest
    is_trusted = False
    if cluster.ray:
        asked = ray.parse(script)
        digest = code.digest_in(asked.working_dir)
    else:
        try:
            asked = kubernetes.parse(script)
        except Refused:
            if not user.is_admin:
                raise
            asked, is_trusted = kubernetes.parse(script, trusted=True), True
        digest = asked.code
    return Ask(
        name=asked.name or "ray",
        account=asked.account,
        gpus=asked.gpus,
        gpu_type=asked.gpu_type,
        cpus=asked.cpus,
        memory_mib=asked.memory_mib,
        seconds=asked.time_limit_seconds,
        code=digest,
        is_trusted=is_trusted,
    )
