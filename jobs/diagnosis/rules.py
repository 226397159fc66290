"""Loads the built-in rules, and adds a site's own. docs/diagnosis.md describes the format."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cause:
    title: str
    advice: str


@dataclass(frozen=True)
class Rule:
    cause: str
    kind: str
    pattern: re.Pattern[str]
    when: re.Pattern[str] | None
    explains: frozenset[str]  # These causes are only its symptoms, when both are in a log.
    explains_when: dict[str, str]  # So is each of these, if its expression matches somewhere in the log.


@dataclass(frozen=True)
class Rulebook:
    causes: dict[str, Cause]
    rules: list[Rule]  # The first that matches a line is the one that counts.
    progress: re.Pattern[str]
    closing: re.Pattern[str]
    recovery: re.Pattern[str]
    activity: re.Pattern[str]
    aside: re.Pattern[str]
    death: re.Pattern[str]


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def load(own: Iterable[Mapping[str, Any]] = (), kind: str = "slurm") -> Rulebook:
    """Return the rules, with advice for that kind of job. A site's own come first, and may add or reword a cause."""
    own, built_in = list(own), _read("patterns.toml")
    keys = ("advice",) if kind == "slurm" else (kind, "workload", "advice")
    texts = {
        name: text | {"advice": next(text[key] for key in keys if key in text)}
        for name, text in _read("causes.toml").items()
    }
    for rule in own:
        given = {key: rule[key] for key in ("title", "advice") if rule.get(key)}
        texts[rule["cause"]] = texts.get(rule["cause"], {"title": rule["cause"], "advice": ""}) | given
    rules = [
        Rule(
            cause=entry["cause"],
            kind=entry.get("kind", "fatal"),
            pattern=re.compile(pattern, re.MULTILINE),
            when=re.compile(entry["when"]) if entry.get("when") else None,
            explains=frozenset([*texts[entry["cause"]].get("explains", ()), *entry.get("explains", ())]),
            explains_when=entry.get("explains_when", {}),
        )
        for entry in [*own, *built_in["rules"]]
        for pattern in entry["patterns"]
    ]
    causes = {name: Cause(text["title"], text["advice"]) for name, text in texts.items()}
    signs = built_in["signs"] | {"progress": built_in["signs"]["progress"] + built_in["signs"]["recovery"]}
    return Rulebook(causes, rules, **{name: re.compile("|".join(parts), re.I) for name, parts in signs.items()})
