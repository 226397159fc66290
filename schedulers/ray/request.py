"""A Ray job as the small YAML document that is previewed and stored."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from schedulers import documents
from schedulers.errors import Refused
from schedulers.ray.code import PACKAGE_URI
from schedulers.slurm.values import format_mib, format_minutes, parse_mib, parse_minutes

KEYS = (
    *("name", "entrypoint", "working_dir", "pip", "env"),
    *("cpus", "gpus", "gpu_type", "memory", "used_by", "time_limit", "account"),
)
_FIELDS = {"time_limit": "time", "gpu_type": "gpus"}  # Refusals name a field as Slurm's do.
_RESERVED = re.compile(r"RAY_(?:JOB_|AUTH_|EXPERIMENTAL_NOSET_).*|RAY_ADDRESS|CUDA_VISIBLE_DEVICES")
_REQUIREMENT = re.compile(r"[A-Za-z0-9](?:(?!\s-)[ -~])*(?<!\\)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class RayRequest:
    entrypoint: str  # A command for sh.
    name: str = ""
    working_dir: str = ""  # From `code.uri_of`.
    pip: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cpus: float = 0
    gpus: float = 0
    gpu_type: str = ""
    memory_mib: int | None = None
    # The entry point holds the amounts on one node, where its tasks get a Ray of their own. With "tasks" they run
    # on the cluster's Ray, on any node, and it is left to them to take the amounts.
    used_by: Literal["entrypoint", "tasks"] = "entrypoint"
    time_limit_seconds: int | None = None
    account: str = ""


def render(request: RayRequest) -> str:
    seconds = request.time_limit_seconds
    values = {
        **vars(request),
        "cpus": _int_if_whole(request.cpus),
        "gpus": _int_if_whole(request.gpus),
        "memory": request.memory_mib and format_mib(request.memory_mib),
        "used_by": request.used_by if request.used_by != "entrypoint" else "",
        "time_limit": seconds and (f"{seconds}s" if seconds % 60 else format_minutes(seconds // 60)),
    }
    return documents.dump({key: values[key] for key in KEYS if values[key]})


def parse(source: str | bytes) -> RayRequest:
    found = documents.load(source, typed=False)
    if len(found) > 1:
        raise Refused(f"The YAML holds {len(found)} documents. Send one job at a time.", field="script")
    if not found or not isinstance(given := found[0], dict):
        raise Refused("A Ray job is YAML with a line such as: entrypoint: python train.py", field="script")
    for key in (key for key in given if key not in KEYS):
        close = difflib.get_close_matches(key.lower()[:60], KEYS, 1)
        advice = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(KEYS)}."
        raise Refused(f"A Ray job cannot set {key[:60]!r}. {advice}", field="script")
    request = RayRequest(
        entrypoint=_text(given, "entrypoint"),
        name=_label(given, "name"),
        working_dir=_text(given, "working_dir"),
        pip=packages(given.get("pip") or []),
        env=variables(given.get("env") or {}),
        cpus=_amount(given, "cpus"),
        gpus=_amount(given, "gpus"),
        gpu_type=_label(given, "gpu_type"),
        memory_mib=_memory(_text(given, "memory")),
        used_by="tasks" if given.get("used_by") == "tasks" else "entrypoint",
        time_limit_seconds=_seconds(_text(given, "time_limit")),
        account=_label(given, "account"),
    )
    if not request.entrypoint.strip():
        raise _refusal("entrypoint", "is missing. Give the command to run, such as python train.py.")
    if request.working_dir and not PACKAGE_URI.fullmatch(request.working_dir):
        raise _refusal("working_dir", "must name code that was uploaded through the portal, not a path or an address.")
    if _text(given, "used_by") not in ("", request.used_by):
        raise _refusal("used_by", "is either entrypoint or tasks.")
    for key, amount in (("gpus", request.gpus), ("cpus", request.cpus)):
        if request.used_by == "entrypoint" and amount > 1 and amount % 1:
            raise _refusal(key, "may be a fraction below 1, or else a whole number.")
    if request.gpu_type and not request.gpus:
        raise _refusal("gpu_type", "needs gpus to say how many.")
    return request


def _refusal(key: str, problem: str) -> Refused:
    return Refused(f"{key} {problem}", field=_FIELDS.get(key, key))


def _int_if_whole(amount: float) -> float:
    return int(amount) if amount % 1 == 0 else amount


def _text(given: dict[str, Any], key: str) -> str:
    value = given.get(key, "")
    if not isinstance(value, str):
        raise _refusal(key, "takes one value, not a list or a mapping. Put quotes round it if it has brackets.")
    return value


def _label(given: dict[str, Any], key: str) -> str:
    value = _text(given, key)
    if len(value) > 200 or re.search(r"[\x00-\x1f]", value):
        raise _refusal(key, "must be one line of at most 200 characters.")
    return value


def _amount(given: dict[str, Any], key: str) -> float:
    value = _text(given, key) or "0"
    if not re.fullmatch(r"[0-9]{1,6}(?:\.[0-9]{1,4})?|\.[0-9]{1,4}", value):
        raise _refusal(key, f"takes a number such as 2 or 0.25, with at most four decimals, not {value[:40]!r}.")
    return float(value)


def _memory(text: str) -> int | None:
    if not text:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,9}) ?([MGT])(?:i?B?)", text, re.IGNORECASE | re.ASCII)):
        raise _refusal("memory", f"takes a whole number with M, G or T, such as 1500M or 16G, not {text[:40]!r}.")
    return parse_mib(match[1] + match[2]) or None


def _seconds(text: str) -> int | None:
    if not text:
        return None
    if match := re.fullmatch(r"([1-9][0-9]{0,8}) ?([smhd])", text):
        return int(match[1]) * _SECONDS[match[2]]
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise _refusal("time_limit", f"{text[:40]} could be hours or minutes. Write it as HOURS:MINUTES:SECONDS.")
    try:
        minutes = parse_minutes(text)
    except ValueError:
        raise _refusal("time_limit", f"takes a time such as 30m, 2h or 1-12:00:00, not {text[:40]!r}.") from None
    return minutes and minutes * 60


def packages(given: Any) -> list[str]:
    if not isinstance(given, list):
        raise _refusal("pip", "takes a list of packages, such as [numpy, torch==2.4.0].")
    for package in given:
        if not isinstance(package, str) or not _REQUIREMENT.fullmatch(package):
            raise _refusal("pip", f"takes packages such as numpy>=2, without pip's options, not {str(package)[:60]!r}.")
    return given


def variables(given: Any) -> dict[str, str]:
    if not isinstance(given, dict):
        raise _refusal("env", "takes lines of NAME: value.")
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise _refusal("env", f"has {name[:60]!r}, but a name is letters, digits and _, with no digit first.")
        if _RESERVED.fullmatch(name):
            raise _refusal("env", f"cannot set {name[:60]}, which belongs to Ray. Remove it.")
        if not isinstance(value, str):
            raise _refusal("env", f"needs one value for {name[:60]}. Put quotes round it.")
    return given
