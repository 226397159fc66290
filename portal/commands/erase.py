from argparse import Namespace

from django.core.exceptions import ValidationError

from portal.commands import start_django


def run(arguments: Namespace) -> None:
    start_django()
    from operations.personal import erasing, named

    person = named(arguments.person)
    if not arguments.yes:
        warning = f"This erases {person} for good. To go on, add --yes."
        raise ValidationError(erasing.obstacles(person) or warning)
    erasing.erase(person, by=None)
    print(f"Erased. What remains is under the name {person.pseudonym}.")
