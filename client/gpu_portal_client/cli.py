"""The gpu-portal command of a client that is installed alone, and the parts that the server's command shares."""

import argparse
import io
import sys
from typing import Any

from gpu_portal_client import arguments, dispatch


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_given: Any, **_options: Any) -> None:
        from importlib.metadata import version  # It is slow to load.

        print(version(self.const))
        parser.exit()


def new_parser(
    distribution: str,
) -> "tuple[argparse.ArgumentParser, argparse._SubParsersAction[argparse.ArgumentParser]]":
    """Return a parser that has the client's commands, and the group to which more can be added."""
    parser = argparse.ArgumentParser(prog="gpu-portal", description="The web front door to a GPU cluster.")
    parser.add_argument("--version", action=_Version, const=distribution, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    arguments.add_to(commands)
    completion = commands.add_parser("completion", help="print the script that lets a shell complete these commands")
    completion.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh", "powershell"))
    return parser, commands


def escape_unprintable_output() -> None:
    """Write escapes for letters that the terminal lacks, such as those of someone's name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def completion_script(parser: argparse.ArgumentParser, shell: str) -> str:
    import shtab

    [commands] = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for action in (action for command in commands.choices.values() for action in command._actions):
        if action.dest in ("file", "ca_file", "program", "folder", "to"):
            vars(action)["complete"] = shtab.DIRECTORY if action.dest in ("folder", "to") else shtab.FILE
    return shtab.complete(parser, shell)


def main() -> None:
    escape_unprintable_output()
    parser, commands = new_parser("gpu-portal-client")
    if sys.argv[1:] and not (command := sys.argv[1]).startswith("-") and command not in commands.choices:
        parser.error(
            f"The client has no command {command!r}. Its commands are {', '.join(commands.choices)}.\n"
            "The server's commands, such as serve, doctor and check, come with the whole portal. "
            "For those, uninstall gpu-portal-client and run `pipx install .` in the checkout."
        )
    given = parser.parse_args()
    if given.command == "completion":
        print(completion_script(parser, given.shell))
    else:
        sys.exit(dispatch.run(given))
