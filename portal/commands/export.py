import sys
from argparse import Namespace

from portal.commands import start_django


def run(arguments: Namespace) -> None:
    start_django()
    from operations.personal import exporting, named

    sys.stdout.writelines(exporting.export(named(arguments.person), by=None))
