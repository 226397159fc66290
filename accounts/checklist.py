"""The checklist shows how far a person is on the way to a working account."""

from dataclasses import dataclass

from django.utils.functional import cached_property

from accounts import applying, people
from accounts.models import AccessRequest, Account, Grant, SshKey, User
from accounts.provisioning import ownership
from clusters.site import Cluster


@dataclass
class Checklist:
    user: User

    @cached_property
    def has_key(self) -> bool:
        return SshKey.objects.usable().filter(user=self.user).exists()

    @property
    def has_accepted_policy(self) -> bool:
        return applying.has_accepted_policy(self.user)

    @cached_property
    def obstacle(self) -> str:
        return applying.obstacle(self.user)

    @cached_property
    def requests(self) -> list[AccessRequest]:
        return list(self.user.requests.all()[:20])

    @property
    def open_requests(self) -> list[AccessRequest]:
        return [request for request in self.requests if request.is_open]

    @cached_property
    def grants(self) -> list[Grant]:
        return list(self.user.grants.all())

    @property
    def is_granted(self) -> bool:
        is_granted = self.user.standing_access or any(grant.is_active for grant in self.grants)
        return is_granted or bool(self.clusters)

    @property
    def renewing(self) -> set[int | None]:
        return {request.grant_id for request in self.open_requests}

    @cached_property
    def accounts(self) -> list[Account]:
        return list(self.user.accounts.all())

    @cached_property
    def clusters(self) -> list[Cluster]:
        return people.clusters_for(self.user)

    @property
    def proof_command(self) -> str:
        return ownership.proof_command(self.user) if self.user.claimed_username else ""
