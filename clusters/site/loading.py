"""Make the Site for each way to run: from a site file, for one person's SSH login, or for the trial."""

import re
import tomllib
from fractions import Fraction
from pathlib import Path

from pydantic import ValidationError

from clusters.site import Cluster, Gpu, PersonalCluster, Site
from clusters.site.people import Access, SignIn
from gpu_portal_client import text


class SiteError(Exception):
    pass


def load(path: Path) -> Site:
    try:
        file = text.read(path.read_bytes())
        if not file.is_certain:
            raise SiteError(f"The site file {path} is not UTF-8 text. Save it as UTF-8.")
        return Site.model_validate(tomllib.loads(file.text), context={"folder": path.resolve().parent})
    except OSError as error:
        raise SiteError(f"The site file {path} cannot be read: {error.strerror}. Check PORTAL_SITE.") from error
    except tomllib.TOMLDecodeError as error:
        raise SiteError(f"The site file {path} is not valid TOML: {error}") from error
    except ValidationError as error:
        faults = [f"  {_key(fault['loc'])}: {_explain(fault['type'], fault['msg'])}" for fault in error.errors()]
        raise SiteError("\n".join([f"The site file {path} needs mending:", *faults])) from error


def personal(target: str) -> Site:
    from schedulers.shell import openssh  # This loads paramiko, which most commands never need.

    _endpoint, credential = openssh.resolve(target)
    name = re.sub(r"[^A-Za-z0-9._-]", "-", target.rpartition("@")[2].partition(":")[0])[:64]
    return Site(clusters=[PersonalCluster(name=name, poll_user=credential.user, target=target)])


def trial() -> Site:
    slices = Gpu(title="RTX PRO 6000 Blackwell", share=Fraction(1, 4))
    cluster = Cluster(
        name="trial", title="Trial cluster", transport="local", status_calls_per_minute=180, gpus={"1g.24gb": slices}
    )
    return Site(clusters=[cluster], sign_in=SignIn(allowed_domains=["*"]), access=Access(require_ssh_key=False))


def _key(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".") or "site"


def _explain(kind: str, message: str) -> str:
    known = {"extra_forbidden": "there is no such key; check its spelling", "missing": "this key is required"}
    return known.get(kind, message.removeprefix("Value error, "))
