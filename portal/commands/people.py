"""These commands act on one person."""

import sys
from argparse import Namespace

from django.core.exceptions import ValidationError
from django.db import transaction

from accounts import linking, people, tokens
from accounts.models import User
from operations.personal import erasing, exporting, named
from portal.commands import keep_output_private


def token(arguments: Namespace) -> None:
    scopes = arguments.scope or tokens.SCOPES
    print(tokens.issue_token(_user(arguments), name=arguments.name, scopes=scopes, days=arguments.days))


def link(arguments: Namespace) -> None:
    print(tokens.issue_link(_user(arguments)))


def unix_account(arguments: Namespace) -> None:
    person = people.named(arguments.person)
    if person is None:
        raise ValidationError(f"Nobody has the username or confirmed address {arguments.person!r}.")
    if arguments.unlink:
        with transaction.atomic():
            linking.unlink(people.locked(person), by=None)
        print(f"The link of {person} is undone. A worker takes their keys out of the account.")
    else:
        linking.link_by_command(person, arguments.account)
        print(f"{person} is linked to {arguments.account}. Their page under People shows how the set-up goes.")


def export(arguments: Namespace) -> None:
    keep_output_private()
    sys.stdout.writelines(exporting.export(named(arguments.person), by=None))


def erase(arguments: Namespace) -> None:
    person = named(arguments.person)
    if not arguments.yes:
        warning = f"This erases {person} for good. To go on, add --yes."
        raise ValidationError(erasing.obstacles(person) or warning)
    erasing.erase(person, by=None)
    print(f"Erased. What remains is under the name {person.pseudonym}.")


def _user(arguments: Namespace) -> User:
    return people.operator_user(
        arguments.username, create=arguments.create, admin=arguments.admin, email=arguments.email
    )
