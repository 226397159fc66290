import sys
from argparse import Namespace

from portal.commands import start_django
from portal.commands.output import keep_output_private


def run(arguments: Namespace) -> None:
    start_django()
    from operations.personal import exporting, named

    keep_output_private()
    sys.stdout.writelines(exporting.export(named(arguments.person), by=None))
