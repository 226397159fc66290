from argparse import Namespace

from django.core.exceptions import ValidationError
from django.db import transaction

from portal.commands import start_django


def run(arguments: Namespace) -> None:
    start_django()
    from accounts import linking, people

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
