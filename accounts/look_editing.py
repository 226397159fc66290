"""An admin changes the look with this function, which writes each change into the audit trail."""

import hashlib

from django.core.exceptions import PermissionDenied
from django.db import transaction

from accounts import applying, audit
from accounts.models import User
from clusters.look import logos
from clusters.look.models import Look, default_questions


@transaction.atomic
def change(*, by: User, colour: str, welcome: str, policy: str, faq: list[dict[str, str]], logo: bytes | None) -> bool:
    """Store the look, and return whether the policy has a new version. A logo of None leaves the present one.

    A text that is the same as its default is not stored, so it goes on following the site file.
    """
    if not by.is_admin:
        raise PermissionDenied
    look, _is_new = Look.objects.select_for_update().get_or_create(pk=1)
    old_version = applying.policy_version()
    values = {
        "colour": colour,
        "welcome": welcome,
        "policy": "" if policy == applying.default_policy() else policy,
        "faq": None if faq == default_questions() else faq,
    }
    if logo is not None:
        look.logo, look.logo_type = logo, logos.media_type(logo) if logo else ""
        values["logo_digest"] = hashlib.sha256(logo).hexdigest()[:12] if logo else ""
    changed = [name.removesuffix("_digest") for name, value in values.items() if getattr(look, name) != value]
    vars(look).update(values)
    look.save()
    if changed:
        audit.record("look.changed", by, by, ", ".join(changed))
    if (version := applying.policy_version()) != old_version:  # The trail keeps the words that people then accept.
        audit.record("policy.changed", by, by, f"Version {version[:12]}: {applying.policy_text()}")
    return version != old_version
