"""Turn a Dockerfile into an Apptainer definition. A cluster has no Docker to build it with."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from schedulers.slurm.script import normalise

IMAGE = re.compile(r"[a-z0-9][\w.-]*(?::\d+)?(?:/[\w.-]+)*(?::[\w][\w.-]*)?(?:@sha256:[0-9a-f]{64})?", re.ASCII)
# A job names its own command, runs as its user and shares the node's network, so these change nothing.
_WITHOUT_EFFECT = ("CMD", "ENTRYPOINT", "EXPOSE", "LABEL", "MAINTAINER", "USER", "VOLUME", "STOPSIGNAL", "HEALTHCHECK")


@dataclass
class Definition:
    image: str = ""
    steps: list[str] = field(default_factory=list)  # Each step is a line of shell.
    exports: list[str] = field(default_factory=list)


def parse(text: str) -> Definition:
    found, arguments = Definition(), dict[str, str]()
    for number, word, rest in _instructions(text):
        try:
            _apply(found, arguments, word, rest)
        except ValueError as error:
            raise ValidationError(_("Line %(line)d: %(fault)s") % {"line": number, "fault": error}) from error
    return found


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    pieces: list[str] = []
    first = 0
    text = normalise(text).replace("\u00a0", " ")  # Web pages put no-break spaces into what is copied from them.
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), start=1)]
    lines = [(number, line) for number, line in lines if line and not line.lstrip().startswith("#")]
    for number, line in lines:
        first = first if pieces else number
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\") or number == lines[-1][0]:
            if words := "".join(pieces).split(maxsplit=1):
                yield first, words[0].upper(), "".join(words[1:]).strip()
            pieces = []


def _as_shell(command: str) -> str:
    """Return a line of shell. Docker takes a JSON list of words as it is, and anything else for the shell."""
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(command), list) and words:
            return shlex.join(map(str, words)).replace("\n", " ")
    return f"sh -c {shlex.quote(command)}"


def _apply(found: Definition, arguments: dict[str, str], word: str, rest: str) -> None:
    if "{{" in rest and word not in _WITHOUT_EFFECT:
        raise ValueError(_("Apptainer takes {{ for a variable of its own. Write it another way."))
    if word == "FROM":
        if found.image:
            raise ValueError(_("a build in several stages needs Docker. Build it there and upload the archive."))
        image = next((part for part in rest.split() if not part.startswith("--")), "")
        found.image = re.sub(r"\$\{?(\w+)\}?", lambda name: arguments.get(name[1], name[0]), image)
        if not IMAGE.fullmatch(found.image):
            raise ValueError(_("FROM needs an image's name, such as nvcr.io/nvidia/pytorch:23.05-py3."))
    elif word == "RUN":
        if re.search(r"<<-?\s*['\"]?[A-Za-z]", rest):
            raise ValueError(_("here-documents are not taken. Write one RUN line for each command."))
        command = re.sub(r"^(--(mount=type=cache|network=)\S*\s+)+", "", rest)
        found.steps.append(_as_shell(command))
    elif word == "WORKDIR":
        folder = _double_quote(rest.strip("'\""))
        found.steps.append(f"mkdir -p {folder} && cd {folder}")
    elif word in ("ENV", "ARG"):
        name, *value = rest.split(maxsplit=1) or [""]
        pairs = shlex.split(rest) if "=" in name else [f"{name}={' '.join(shlex.split(''.join(value)))}"]
        for name, _equals, given in (pair.partition("=") for pair in pairs):
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(_("write it as %s NAME=VALUE.") % word)
            arguments[name] = given or (arguments.get(name, "") if word == "ARG" else "")
            found.steps.append(f"export {name}={_double_quote(arguments[name])}")
            found.exports += found.steps[-1:] if word == "ENV" else []
    elif word in ("COPY", "ADD"):
        raise ValueError(
            _("%s is not needed: a job sees your folders, with code, data and results at the top. Remove it.") % word
        )
    elif word not in _WITHOUT_EFFECT:
        raise ValueError(_("“%s” is not taken here. Use FROM, RUN, ENV, ARG and WORKDIR.") % word[:30])


def _double_quote(value: str) -> str:
    """Quote a value so that variables are filled in, and nothing else."""
    return '"' + re.sub(r'["\\`]|\$(?=\()', r"\\\g<0>", value) + '"'
