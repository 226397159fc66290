"""This module runs a client command, and turns what goes wrong into one line and an exit status."""

import os
import sys
from argparse import Namespace
from importlib import import_module

from gpu_portal_client import output
from gpu_portal_client.errors import Failure


def run(arguments: Namespace) -> int:
    try:
        module = import_module(f"gpu_portal_client.commands.{arguments.command.replace('-', '_')}")
        status: int | None = module.run(arguments)
        sys.stdout.flush()
        return status or 0
    except Failure as error:
        failure = error
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # This happens after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        failure = Failure(f"{error.filename or 'A file'} cannot be used: {error.strerror}.")
    if getattr(arguments, "json", False):
        output.print_json({"code": failure.code, "detail": str(failure)})
    output.say(f"gpu-portal: {failure}")
    return 1
