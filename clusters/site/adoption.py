"""This section of the site file says which of a running cluster's users get in with no request."""

from typing import Annotated

from pydantic import StringConstraints

from clusters.site.types import Section

# A directory's group names may hold spaces. With a leading dash, getent would take one for an option.
UnixGroup = Annotated[str, StringConstraints(pattern=r"^[^-:\s\x00][^:\n\x00]{0,255}$")]


class AdoptionRules(Section):
    associations: bool = True
    groups: list[UnixGroup] = []
    sign_in_groups: list[str] = []
    link_domain: Annotated[str, StringConstraints(to_lower=True, pattern=r"^([A-Za-z0-9][A-Za-z0-9.-]*)?$")] = ""
