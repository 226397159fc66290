import sys
import textwrap
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from django.core.exceptions import ValidationError

from operations.installing import discovery, folder
from operations.installing.answers import OPTIONS, QUESTIONS, SPACES_ROOT, Answers, Question


def run(arguments: Namespace) -> None:
    path = Path(arguments.folder).absolute()
    try:
        if path.exists() and any(path.iterdir()):
            raise ValidationError(f"{path} is not empty, and its keys may be in use. Name a new folder.")
        if arguments.spaces_root and not arguments.with_helper:
            raise ValidationError("The helper makes the spaces, so --spaces-root needs --with-helper.")
        questions = QUESTIONS | ({"spaces_root": SPACES_ROOT} if arguments.with_helper else {}) | OPTIONS
        given = {name: _answer(name, question, getattr(arguments, name)) for name, question in questions.items()}
        answers = Answers(**given, run_with=arguments.run_with, with_helper=arguments.with_helper)
        found = discovery.discover(answers.ssh)
        answers = replace(answers, poll_user=folder.poll_user(answers, found))
        lines = folder.write(path, answers, found)
    except OSError as error:
        raise ValidationError(f"{path} cannot be written: {error.strerror}.") from error
    start = "docker compose up --detach --wait" if answers.run_with == "compose" else "the units in deploy/systemd/"
    print(f"{found.summary}\nWrote {path}. Read over site/site.toml in it. Then:\n")
    print(f"1. Copy its login-node/ to {found.endpoint.host}, and run setup.sh there as root. It does this:\n")
    print(textwrap.indent(lines, "     "))
    if command := folder.operator_command(answers, found):
        print(f"\n   PrivateData hides people from all but operators. Unless {answers.poll_user} is one, also run:\n")
        print(f"     {command}")
    elif answers.poll_user == found.admin:
        print(f"\n   The portal will read the cluster as {found.admin}, so Slurm needs no new account. See poll_user.")
    print("\n2. Put the portal's certificate in its tls/, as fullchain.pem and privkey.pem, both with mode 644.")
    print(f"3. Start the portal with {start}")
    print("4. Run gpu-portal doctor where the worker runs. docs/install.md has the rest.")
    if answers.with_helper and not answers.spaces_root:
        print("\nCourses get no shared folders until the site file has spaces_root. It proposes one.")
    if not (found.catalog.has_accounting or answers.group or answers.sudo_group):
        print("\nSlurm has no associations, so nobody gets in until [clusters.adoption] names their Unix group.")


def _answer(name: str, question: Question, given: str | None) -> str:
    """Return a valid answer. Ask until it is right, unless it came as an option or there is no terminal."""
    while given is None and name not in OPTIONS and sys.stdin.isatty():
        try:
            typed = input(f"{question.words} (such as {question.example}): ").strip()
        except EOFError:
            sys.exit(1)
        if not (fault := question.fault(typed)):
            return typed
        print(fault)
    if fault := question.fault(given or ""):
        raise ValidationError(f"--{name.replace('_', '-')} is {'not right' if given else 'needed'}. {fault}")
    return given or ""
