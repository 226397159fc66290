"""Puts secrets into a script by name, and keeps their values out of it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from clusters.site import Cluster
from core import masking
from jobs.secrets import rewriting, storing
from schedulers.errors import Refused
from schedulers.slurm import legs, render, script, unrender

TOKEN = "allow_tokens"  # A refusal names this field if the job seems to hold a token.
LEFT_OUT_OF_CODE = re.compile(rf"^(?![ \t]*#(?!SBATCH)).*{re.escape(masking.MASK)}", re.MULTILINE)


def with_secrets(text: str, names: Iterable[str]) -> str:
    """Return the batch script with a line that reads each of these secrets."""
    if not (new := [storing.checked_name(name) for name in names if name not in render.secrets_in(text)]):
        return text
    if not rewriting.is_shell(text):
        raise Refused(_("Only a bash script can read secrets."), field="secrets")
    header, body = unrender.split(script.normalise(text))
    recipe = unrender.read_body(body)
    recipe = replace(recipe, secrets=tuple(sorted({*recipe.secrets, *new})))
    return header + render.body(recipe, preamble=legs.unwrap(body).startswith(render.PREAMBLE))


def refuse_unless_offered(cluster: Cluster) -> None:
    if not cluster.supports.login_node:
        message = _("%s takes YAML. On Kubernetes, name secrets in its annotation gpu-portal/secrets. Ray has none.")
        raise Refused(message % cluster.label, field="secrets")


def refuse_tokens(text: str, cluster: Cluster | None = None) -> None:
    for token in masking.find(text)[:1]:
        message = _("This seems to hold a token (%s), which would be stored in the portal and on the cluster.")
        advice = _("Store it on the Secrets page, and use it by its name.")
        if cluster and not storing.is_offered(cluster):
            advice = _("Secrets are not offered on Ray. Take it out, or allow it to be stored.")
        raise Refused(f"{message % token.name} {advice}", field=TOKEN)


def without_tokens(typed: Mapping[str, Any], cluster: Cluster | None = None) -> dict[str, Any]:
    """Return a form's values for storing, or raise Refused if they hold a token."""
    refuse_tokens(_text_of({name: value for name, value in typed.items() if name != "base"}), cluster)
    return with_masked_base(typed)


def _text_of(typed: Mapping[str, Any]) -> str:
    words = (word for value in typed.values() for word in (value if isinstance(value, list) else [value]))
    return "\n".join(map(str, words))


def with_masked_tokens(typed: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return a form's values with the mask wherever one of their tokens stood."""
    text, masked = _text_of(typed), dict(typed)
    for value in sorted({text[token.start : token.end] for token in masking.find(text)}, key=len, reverse=True):
        masked = {name: [word.replace(value, masking.MASK) for word in words] for name, words in masked.items()}
    return masked


def needs_token(typed: Mapping[str, list[str]]) -> bool:
    """Return whether a form's values hold a token, or the mask where the job would need one."""
    headers = [unrender.split(base)[0] for base in typed.get("base", [])]  # The form's fields replace the rest.
    text = _text_of({**typed, "base": headers})
    return bool(masking.find(text) or LEFT_OUT_OF_CODE.search(text))


def with_masked_base(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Mask the imported script. It is a hidden field, which still has a token that was taken out of the command."""
    bases = typed.get("base", [])
    return {**typed, "base": list(map(masking.mask, bases))} if any(map(masking.find, bases)) else dict(typed)
