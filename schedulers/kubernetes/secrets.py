"""Keeps a person's secrets as the keys of one Secret, in the namespace that only their own jobs run in.

Every such Secret has the same name, so the portal's role can be limited to that name and read no other.
"""

import base64
from collections.abc import Iterator, Mapping

from schedulers.errors import safe_to_repeat
from schedulers.https import Json
from schedulers.kubernetes import manifest
from schedulers.kubernetes.api import SECRET, Api
from schedulers.kubernetes.namespaces import Tenant

OWNER = "gpu-portal/owner"


class Secrets:
    """`owner` tells apart the people who have had one user name, and so one namespace."""

    def __init__(self, api: Api, portal: str) -> None:
        self._api, self._portal = api, portal

    def read(self, user: str, owner: str) -> dict[str, str]:
        """Return the values by their keys. What another owner has left there counts as nothing."""
        found = self._api.get_secret(self._path(user))
        data = found.get("data", {}) if found and _note(found, OWNER) == owner else {}
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}

    def write(self, user: str, owner: str, values: Mapping[str, str]) -> None:
        """Replace all of the values. The user's namespace must exist."""
        notes = {manifest.USER: user, OWNER: owner}
        metadata = {"name": SECRET, "labels": {manifest.PORTAL: self._portal}, "annotations": notes}
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        present = self._api.get_secret(self._path(user)) or {}
        with safe_to_repeat():
            # Applying leaves a key that another tool has written, as a restore of the cluster may have done.
            if unwanted := present.get("data", {}).keys() - data.keys():
                self._api.patch(self._path(user), {"data": dict.fromkeys(unwanted)})
            self._api.apply(
                self._path(user), {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
            )

    def delete(self, user: str) -> None:
        self._api.delete(self._path(user))

    def holders(self) -> Iterator[tuple[str, str]]:
        """Yield the user and the owner of each Secret that this portal has made."""
        selectors = {"fieldSelector": f"metadata.name={SECRET}", "labelSelector": f"{manifest.PORTAL}={self._portal}"}
        for found in self._api.secret_heads(**selectors):
            yield _note(found, manifest.USER), _note(found, OWNER)

    def _path(self, user: str) -> str:
        return f"/api/v1/namespaces/{Tenant('user', user).namespace(self._portal)}/secrets/{SECRET}"


def _note(secret: Json, key: str) -> str:
    return str(secret["metadata"].get("annotations", {}).get(key, ""))
