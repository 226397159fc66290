"""This is the gpu-portal command. Django is loaded only once a command needs it."""

import argparse
import gc
import os
import sys
from pkgutil import resolve_name
from typing import Any

from gpu_portal_client import arguments as client_arguments
from gpu_portal_client import cli, credentials, dispatch
from portal.commands import start_django

# A command is `run` in the module of its name. These small ones are instead functions in a module that they share.
_SHARED_MODULES = {"people": ("token", "link", "unix_account", "export", "erase"), "background": ("worker", "beat")}


def _parser() -> argparse.ArgumentParser:
    parser, commands = cli.new_parser("gpu-portal")

    serve = commands.add_parser("serve", help="serve the portal: the trial, unless PORTAL_SITE or --ssh is given")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; others need a site file")
    serve.add_argument("--ssh", metavar="USER@HOST", help="personal mode: use this login, with your own SSH key")
    serve.add_argument("--sign-in", metavar="USERNAME", help="make this user an admin and print a sign-in link")
    serve.add_argument("--demo", action="store_true", help="fill the trial with sample data")
    serve.add_argument("--processes", type=int, default=1, help="web processes; more than one needs a broker")

    worker = commands.add_parser("worker", help="run the Celery worker, and the schedule of periodic tasks")
    worker.add_argument("--threads", type=int, default=8)
    worker.add_argument("--no-beat", action="store_true", help="leave the schedule to another worker")

    commands.add_parser("beat", help="run only the schedule of periodic tasks")

    for name, what in (("token", "an API token"), ("link", "a one-time sign-in link")):
        command = commands.add_parser(name, help=f"print {what} for a user")
        command.add_argument("username")
        command.add_argument("--create", action="store_true", help="make the user, linked to that Unix account")
        command.add_argument("--admin", action="store_true", help="give the user the admin role")
        command.add_argument("--email", default="", help="set the user's mail address")
    token = commands.choices["token"]
    token.add_argument("--name", default="Made on the server", help="what the user's page of tokens calls it")
    token.add_argument("--scope", action="append", help="such as jobs:read; can be repeated (default: all)")
    token.add_argument("--days", type=int, help="until it expires (default: as long as the site allows)")

    helper = commands.add_parser("helper", help="write the provisioning helper, to be installed on a login node")
    helper.add_argument("file", help="- for standard output")
    reconcile = commands.add_parser("reconcile", help="compare the clusters' accounts with the portal's records")
    reconcile.add_argument("--dry-run", action="store_true", help="only report; exit 1 if anything differs")
    reconcile.add_argument("--close", metavar="ACCOUNT", help="only close this Unix account, which has no owner")

    for name, what in (("check", "find what is wrong with a batch script"), ("diagnose", "say why a job's log failed")):
        command = commands.add_parser(name, help=f"{what}, with no cluster")
        command.add_argument("file", help="- for standard input")
        command.add_argument("--json", action="store_true")
        if name == "check":
            command.add_argument("--fix", action="store_true", help="print the script with every safe fix applied")

    curves = commands.add_parser("curves", help="find the metrics in a log, a metrics.csv or an event file")
    curves.add_argument("file", help="- for a log on standard input")
    curves.add_argument("--json", action="store_true")

    roster = commands.add_parser("roster", help="read a class list, with no cluster")
    roster.add_argument("file", help="- for standard input")
    roster.add_argument("--json", action="store_true")
    roster.add_argument("--domain", default="", help="make addresses of usernames with this mail domain")

    _add_campus_commands(commands)
    commands.add_parser("manage", help="run a Django management command", add_help=False)
    return parser


def _add_campus_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Declare the commands that install and look after a campus."""
    init = commands.add_parser("init", help="look at a cluster, and write a campus's site file, keys and secrets")
    init.add_argument("folder", nargs="?", default="config", help="a new folder (default: config)")
    init.add_argument("--ssh", metavar="USER@HOST", help="the login node, as you reach it with your own SSH key")
    init.add_argument("--url", help="the portal's address, such as https://gpu.example.edu")
    init.add_argument("--apps-url", help="the address of users' web apps, such as https://*.gpu-apps.example.edu")
    init.add_argument("--domain", help="people with a mail address here may sign up, such as example.edu")
    init.add_argument("--email-url", help="the mail server, such as smtp://mail.example.edu")
    init.add_argument("--link-domain", help="NAME@ this domain is always the holder of the Unix account NAME")
    init.add_argument("--group", help="this Unix group's members get in, as do all who have an association")
    init.add_argument("--with-helper", action="store_true", help="also let the portal take requests and write to Slurm")
    init.add_argument("--spaces-root", help="with the helper: where courses get their folders, such as /srv/spaces")
    init.add_argument("--poll-user", help="the account that reads the cluster (default: gpuportal, a new one)")
    init.add_argument("--sudo-group", help="act as this Unix group's members through sudo, not with certificates")
    init.add_argument("--run-with", choices=("compose", "systemd"), default="compose")

    adopt = commands.add_parser("adopt", help="let a running cluster's users in; nothing is written to the cluster")
    adopt.add_argument(
        "file", nargs="?", help="a ColdFront export, or a table of people and projects; - for standard input"
    )
    adopt.add_argument("--cluster", help="only this one")
    adopt.add_argument("--dry-run", action="store_true", help="only show the people and projects")
    adopt.add_argument("--json", action="store_true")

    doctor = commands.add_parser("doctor", help="try every link, and name the fix for each that is broken")
    doctor.add_argument("--only", metavar="CHECK", action="append", help="such as worker, or a cluster's name")
    doctor.add_argument("--user", help="also act as this Unix user, and run a job of a second as them")
    doctor.add_argument("--partition", default="", help="for that job")
    doctor.add_argument("--mail-to", metavar="ADDRESS", default="", help="also send a message there")

    backup = commands.add_parser("backup", help="write the database to one file, while the portal runs")
    backup.add_argument("file", help="- for standard output")
    restore = commands.add_parser("restore", help="fill the database from a backup, while the portal is stopped")
    restore.add_argument("file", help="- for standard input")
    restore.add_argument("--replace", action="store_true", help="delete what the database holds")
    restore.add_argument("--as-it-was", action="store_true", help="undo later suspensions and erasures too")

    unix = commands.add_parser("unix-account", help="link a person to a Unix account that exists, or undo the link")
    unix.add_argument("person", help="a username or a confirmed mail address")
    how = unix.add_mutually_exclusive_group(required=True)
    how.add_argument("account", nargs="?", help="the Unix account, which you know to be theirs")
    how.add_argument("--unlink", action="store_true", help="undo their link")

    export = commands.add_parser("export", help="print all that is stored about a person, as JSON")
    erase = commands.add_parser("erase", help="erase a suspended person's data")
    erase.add_argument("--yes", action="store_true", help="do it; it cannot be undone")
    for command in (export, erase):
        command.add_argument("person", help="a username or a mail address")


def main() -> None:
    cli.escape_unprintable_output()
    arguments = argparse.Namespace(command="manage") if sys.argv[1:2] == ["manage"] else _parser().parse_args()
    if arguments.command == "completion":
        print(cli.completion_script(_parser(), arguments.shell))
    elif _is_for_the_client(arguments.command):
        sys.exit(dispatch.run(arguments))
    else:
        _run_on_the_server(arguments)


def _is_for_the_client(command: str) -> bool:
    """Say whether the client runs it. Two commands ask a portal only once logged in, and with no PORTAL_* variable."""
    if command not in ("resources", "usage") or os.environ.get("GPU_PORTAL_URL"):
        return command in client_arguments.COMMANDS
    return credentials.path().exists() and not any(name.startswith("PORTAL_") for name in os.environ)


def _run_on_the_server(arguments: argparse.Namespace) -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    gc.set_threshold(10_000)  # What is imported stays, so there is little to collect.
    from django.core.exceptions import ImproperlyConfigured, ValidationError
    from django.db import OperationalError

    from schedulers.errors import SchedulerError

    try:
        if arguments.command == "manage":
            from django.core.management import execute_from_command_line

            execute_from_command_line(["gpu-portal manage", *sys.argv[2:]])
            return
        _load(arguments.command.replace("-", "_"))(arguments)
    except (ImproperlyConfigured, SchedulerError) as error:
        sys.exit(f"gpu-portal: {error}")
    except ValidationError as error:
        sys.exit(f"gpu-portal: {' '.join(error.messages)}")
    except OperationalError as error:
        sys.exit(f"gpu-portal: The database cannot be used: {error}. Check PORTAL_DATABASE_URL and PORTAL_DATA_DIR.")
    except KeyboardInterrupt:
        sys.exit(130)


def _load(command: str) -> Any:
    for module, names in _SHARED_MODULES.items():
        if command in names:
            start_django()  # The module imports models.
            return resolve_name(f"portal.commands.{module}:{command}")
    return resolve_name(f"portal.commands.{command}:run")
