"""Finds the access tokens in a text by their shape, and hides them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

MASK = "[secret]"
# Each shape has the name of the variable from which its service's programs read it. Browsers use these patterns too.
SHAPES = {
    "HF_TOKEN": r"(?:hf|api_org)_[A-Za-z0-9]{30,}",
    "WANDB_API_KEY": r"wandb_v1_\w{40,}",
    "ANTHROPIC_API_KEY": r"sk-ant-[\w-]{40,}",
    "OPENAI_API_KEY": r"sk-(?:proj|svcacct|admin|or-v1)-[\w-]{40,}|(?<![A-Za-ln-z])sk-[A-Za-z0-9]{32,}",
    "GITHUB_TOKEN": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}",
    "GITLAB_TOKEN": r"glpat-[\w-]{20,}(?:\.\w+)*",
    "AWS_ACCESS_KEY_ID": r"\bA[KS]IA[A-Z2-7]{16}\b",
    "GOOGLE_API_KEY": r"AIza[\w-]{35}",
    "NGC_API_KEY": r"nvapi-[\w-]{40,}",
    "SLACK_TOKEN": r"xox[abprs]-\d[\w-]{20,}",
    "GPU_PORTAL_TOKEN": r"gpp_[\w-]{40,}",
}
# These tokens have no shape of their own, and are known by what stands before them.
AFTER_WANDB = r"""(?:wandb login(?: --relogin| --verify)* |wandb\.login\((?:key ?= ?)?)["']?"""
WANDB_KEY = r"(?:local-)?[0-9a-f]{40}"
SECRET_NAME = r"[A-Z0-9_]{0,50}(?:TOKEN|API_KEY|SECRET|SECRET_KEY|ACCESS_KEY|PASSWORD|KAGGLE_KEY)"
AFTER_NAME = r"""\\?["']?\]?(?: ?[=:] ?|\s{1,40}value: )\\?["']?"""
RANDOM_WORD = r"(?=[A-Za-z_+/=-]{0,200}\d)[A-Za-z0-9][\w+/=-]{19,}"

_FINDERS = [
    *((name, re.compile(f"(?P<value>{shape})", re.ASCII)) for name, shape in SHAPES.items()),
    ("WANDB_API_KEY", re.compile(f"{AFTER_WANDB}(?P<value>{WANDB_KEY})", re.ASCII)),
    ("", re.compile(rf"(?<![A-Z0-9_])(?P<name>{SECRET_NAME}){AFTER_NAME}(?P<value>{RANDOM_WORD})", re.ASCII)),
]
# These are hidden too, though no variable could stand in for them.
_OTHERS = re.compile(
    r"://[^\s/@:]{0,100}:(?P<password>[^\s/@$]{1,500})@"
    r"|Bearer (?P<bearer>[\w.~+/=-]{20,})"
    r"|(?<![\w-])(?P<jwt>eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]++)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<key>[A-Za-z0-9+/=\s\\]+)",
    re.ASCII,
)
_LEAST_VARIETY = 8  # A placeholder such as hf_xxxx… has fewer different characters.


@dataclass(frozen=True)
class Token:
    start: int
    end: int
    name: str  # The variable that usually holds it.


def find(text: str) -> list[Token]:
    """Return the tokens in the order of the text."""
    found = sorted(_candidates(text), key=lambda token: (token.start, -token.end))
    tokens: list[Token] = []
    for token in found:
        if not tokens or token.start >= tokens[-1].end:
            tokens.append(token)
    return tokens


def _candidates(text: str) -> Iterator[Token]:
    for name, pattern in _FINDERS:
        for match in pattern.finditer(text):
            is_file_name = not name and re.match(r"\.\w", text[match.end() : match.end() + 2])
            if len(set(match["value"])) >= _LEAST_VARIETY and not is_file_name:
                yield Token(*match.span("value"), name or match["name"])


def mask(text: str, also: Iterable[tuple[int, int]] = ()) -> str:
    """Hide each token, and the spans in `also`."""
    spans = [*also, *((token.start, token.end) for token in find(text))]
    spans += [match.span(match.lastgroup or 0) for match in _OTHERS.finditer(text)]
    pieces, position = [], -1
    for start, end in sorted(spans):
        if start > position:
            pieces += [text[max(position, 0) : start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[max(position, 0) :]


def for_browsers() -> str:
    """Return a pattern for JavaScript. Its first or second group is what stands before a token, and stays."""
    known = [f"({AFTER_WANDB}){WANDB_KEY}", rf"({SECRET_NAME}{AFTER_NAME}){RANDOM_WORD}(?![\w+/=-]|\.\w)"]
    return "|".join([*known, *SHAPES.values()])
