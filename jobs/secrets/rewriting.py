"""Finds the tokens in a batch script, and writes variables in their place. It needs no cluster and no database."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from core import masking
from jobs.checks import quoting
from jobs.checks.problem import NOTE, WARNING, Fix, Problem
from jobs.checks.quoting import Kind, Quoting
from schedulers.slurm import legs, render, unrender

CODE, MAX_TOKENS, MAX_PLACES = "token", 10, 100
_TYPED_NAME = re.compile(r"TYPED_\w+_([0-9A-F]{8})")
_STORABLE = re.compile(r"(?!\w+=[^=]).{,4096}")  # A secret's value would lose the NAME= at its start.
_ASSIGNED = re.compile(r"""(?<!\w)([A-Z][A-Z0-9_]*)=['"]?$""")
_DIRECTIVE = re.compile(r"#(?:!|SBATCH|SLURM|PBS|BSUB)")
_EXPORT_OPTION = re.compile(r"#SBATCH +--export[= ](?:[^\s'\"]*,)?ALL(?:,[^\s'\"]*)?(?P<entry>,(?P<name>\w+)=)")
# A function that is handed to another shell may not get the variable, and another home has no secrets.
_LOSES_VARIABLES = re.compile(
    r"(?m)\b(?:declare|typeset|export) +-\w?f|^#SBATCH.*\bHOME=|\bunset +(?:\$\(|`)(?!.{0,80}(?:SLURM|PMI))"
)
# The portal's own lines hand a function to a session's agent or a container, and those pass every variable on.
_OWN_HANDOVERS = re.compile(rf"(?m)^{re.escape(render.SESSION)}.*|{re.escape(render.IN_CONTAINER)}.*")
_CLEANS = re.compile(r" (?:--cleanenv|--containall|--compat|-e|-C) ")
_CLEANS_ALL = re.compile(r"(?:APPTAINER|SINGULARITY)_(?:CLEANENV|CONTAINALL|COMPAT)=")
_TRACES = re.compile(r"(?:\bset|\A#!)[^\n;]{0,60} -[a-z]*x|\bxtrace\b")
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*((?:export +)?\w+="?(?:\$\{\w+:-)?\$\{TYPED_\w+\}\}?"?)[ \t]*(?: #.*)?$""")
# These commands only save a token that their libraries would also take from the variable.
_LOGINS = {"HF_TOKEN": r"(?:huggingface-cli|hf auth) login --token[ =]", "WANDB_API_KEY": "wandb login (?:--relogin )?"}


@dataclass(frozen=True)
class Place:
    """This says how to write a variable where a token stands."""

    start: int
    end: int
    pattern: str  # NAME stands for the variable.
    exports: str = ""  # An #SBATCH line set this variable, which the script must then set itself.
    is_exact: bool = True  # The job is sure to get the same value there.


@dataclass(frozen=True, repr=False)
class Found:
    """This is a token, however often it stands in the script."""

    value: str
    line: int
    name: str  # The variable that it is assigned to, or else the usual one.
    usual_name: str
    places: tuple[Place, ...]  # There are none if a variable cannot be written in each.
    obstacle: str  # It says why the portal does not move the token unasked.

    @property
    def typed_name(self) -> str:
        """Return a name for its secret that follows from the value, so that it never holds another."""
        return f"TYPED_{self.usual_name[:40]}_{_mark(self.value)}"

    @property
    def advice(self) -> str:
        fix = _("Store it on the Secrets page, and have the program read the variable %s.") % self.name
        return f"{self.obstacle} {fix}"

    def problem(self, if_movable: str, fix: Fix | None = None, subject: str = "") -> Problem:
        """Return a note with the words `if_movable`, or a warning if the token has to stay where it is."""
        stays = _("It would be stored with the job, where others can read it.")
        message = f"{_('This looks like a token.')} {f'{stays} {self.advice}' if self.obstacle else if_movable}"
        return Problem(CODE, WARNING if self.obstacle else NOTE, self.line, message, fix, subject or self.name)


def _mark(value: str) -> str:
    """Return a keyed hash, from which those who read the script cannot guess a password."""
    return salted_hmac("jobs.secrets", value, algorithm="sha256").hexdigest()[:8].upper()


def is_typed_name(name: str) -> bool:
    return bool(_TYPED_NAME.fullmatch(name))


def may_hold(name: str, value: str) -> bool:
    """Return False if the portal gave this name to another value."""
    typed = _TYPED_NAME.fullmatch(name)
    return not typed or typed[1] == _mark(value)


def is_shell(text: str) -> bool:
    first = text.partition("\n")[0]
    return not first.startswith("#!") or any(f"{word} ".endswith(("/sh ", "bash ", "zsh ")) for word in first.split())


def find(text: str) -> list[Found]:
    """Return the first tokens of a script that has Unix line ends."""
    tokens: dict[str, masking.Token] = {}
    for token in masking.find(text):
        tokens.setdefault(text[token.start : token.end], token)
    if not tokens:
        return []
    values = list(tokens)[:MAX_TOKENS]
    pattern = "|".join(re.escape(value[:5000]) for value in sorted(values, key=len, reverse=True))
    matches = list(islice(re.finditer(pattern, text), MAX_PLACES + 1))
    places: dict[str, list[Place | None]] = {}
    for match, quoted in zip(matches, quoting.of_spans(text, [match.span() for match in matches]), strict=True):
        places.setdefault(match[0], []).append(_place(text, *match.span(), quoted))
    of_script = _obstacle(text, is_crowded=len(tokens) > MAX_TOKENS or len(matches) > MAX_PLACES)
    return [_found(text, tokens[value], places.get(value, [None]), of_script) for value in values]


def _obstacle(text: str, *, is_crowded: bool) -> str:
    if not is_shell(text):
        return _("The portal cannot move it, because only a bash script can read secrets.")
    if is_crowded:
        return _("The portal cannot move it, because the script has too many tokens.")
    if _loses_variables(legs.unwrap(text)):
        return _("The portal cannot move it, because the script may lose a variable before it reads it.")
    return ""


def _loses_variables(text: str) -> bool:
    is_cleaned = any(map(_CLEANS.search, _OWN_HANDOVERS.findall(text)))
    is_cleaned = is_cleaned or (render.IN_CONTAINER in text and bool(_CLEANS_ALL.search(text)))
    return is_cleaned or bool(_LOSES_VARIABLES.search(_OWN_HANDOVERS.sub("", text)))


def _found(text: str, token: masking.Token, places: list[Place | None], obstacle: str) -> Found:
    value = text[token.start : token.end]
    assigned = _ASSIGNED.search(text[max(token.start - 70, 0) : token.start])
    writable = () if obstacle or None in places or not _STORABLE.fullmatch(value) else tuple(filter(None, places))
    if not (obstacle or (writable and all(place.is_exact for place in writable))):
        obstacle = _("The portal cannot move it, because the shell might not fill in a variable there.")
    line = text.count("\n", 0, token.start) + 1
    return Found(value, line, assigned[1] if assigned else token.name, token.name, writable, obstacle)


def _place(text: str, start: int, end: int, quoted: Quoting) -> Place | None:
    before, after = text[text.rfind("\n", 0, start) + 1 : start], text[end : end + 1]
    around, quote = before[-1:] + after, "" if quoted.in_backticks else '"'
    match quoted.kind:
        case Kind.COMMENT if _DIRECTIVE.match(before):
            header, option = unrender.split(text)[0], len(before) < 2000 and _EXPORT_OPTION.fullmatch(before)
            if option and after in ", \n" and start < len(header) and header.count("--export") == 1:
                return Place(start - len(option["entry"]), end, "", exports=option["name"])
        case Kind.SINGLE if around == "''":
            return Place(start - 1, end + 1, f"{quote}${{NAME}}{quote}")
        case Kind.SINGLE:
            return Place(start, end, f"'{quote}${{NAME}}{quote}'")
        case Kind.BARE if after != "(":
            return Place(start, end, f"{quote}${{NAME}}{quote}")
        case Kind.COMMENT | Kind.DOUBLE | Kind.PARAMETER | Kind.DOCUMENT if not re.search(r"\$\w*$", before[-100:]):
            return Place(start, end, "${NAME}")
        case Kind.LITERAL_DOCUMENT if "python" in quoted.reader and around in ("''", '""'):
            if not re.match(r"""[\w'"]""", before[-2:-1]):
                return Place(start - 1, end + 1, '__import__("os").environ["NAME"]', is_exact=False)
    return None


def with_variables(text: str, names: Mapping[Found, str]) -> str:
    """Return the script with each of these tokens replaced by its variable, which the caller has yet to set."""
    places = [(place, name) for token, name in names.items() for place in token.places]
    exports = ""
    for place, name in sorted(places, key=lambda pair: -pair[0].start):
        text = text[: place.start] + place.pattern.replace("NAME", name) + text[place.end :]
        if place.exports not in ("", name):
            exports = f'export {place.exports}="${{{name}}}"\n{exports}'
    return _untraced(exports.join(unrender.split(text)))


def _untraced(text: str) -> str:
    """Keep `set -x` from writing a token to the log, on the lines that do nothing but assign one."""
    spans = [match.span(1) for match in _ASSIGNMENT.finditer(text)] if _TRACES.search(text) else []
    for start, end in reversed(_commands(text, spans)):
        text = f"{text[:start]}{{ {text[start:end]}; }} 2>/dev/null{text[end:]}"
    return text


def without_needless_lines(text: str, name: str) -> str:
    """Return the script without the lines that only pass this variable on to those who would read it anyway."""
    opening = rf"(?:(?:export )?{name}=|{_LOGINS.get(name, '(?!)')})"
    lines = re.finditer(rf"""(?m)^{opening}"\$\{{{name}\}}"[ \t]*(?: #.*)?$""", text)
    for start, end in reversed(_commands(text, [line.span() for line in lines])):
        code = re.sub(r"(?m)(?:^|\s)#.*", "", text[:start]).rstrip()
        if not code.endswith(("&&", "|", "then", "else", "do", "{", "(")):
            text = text[:start] + text[end + 1 :]
    return text


def _commands(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the spans that are commands of their own, and no part of a string, a list or a longer command."""
    return [
        (start, end)
        for (start, end), quoted in zip(spans, quoting.of_spans(text, spans) if spans else [], strict=True)
        if quoted.starts_command and not text[:start].rstrip().endswith("\\")
    ]
