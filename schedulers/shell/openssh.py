"""Reads a person's own OpenSSH set-up, for personal mode. OpenSSH does the reading, so Include and Match work."""

import re
import shlex
import subprocess
from pathlib import Path

from schedulers.errors import Refused
from schedulers.shell.connect import Credential, Endpoint
from schedulers.shell.second_factor import Terminal

_TARGET = re.compile(r"(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*)(?::(?P<port>\d{1,5}))?")
_KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-", "ssh-rsa")


def resolve(target: str) -> tuple[Endpoint, Credential]:
    """Look up how to reach [USER@]HOST[:PORT], where HOST may be an alias from ~/.ssh/config."""
    match = _TARGET.fullmatch(target)
    if not match:
        raise Refused(f"{target!r} is not an SSH target. Write it as USER@HOST or USER@HOST:PORT.")
    config = Path.home() / ".ssh/config"
    ssh = ["ssh", "-F", str(config)] if config.is_file() else ["ssh"]
    given = [*(["-l", match["user"]] if match["user"] else []), *(["-p", match["port"]] if match["port"] else [])]
    settings: dict[str, list[str]] = {}
    for line in _output([*ssh, "-G", *given, match["host"]], check=True).splitlines():
        key, _, value = line.partition(" ")
        settings.setdefault(key, []).append(value)
    host, port, user = settings["hostname"][0], int(settings["port"][0]), settings["user"][0]

    def expand(text: str) -> str:
        tokens = {"h": host, "p": str(port), "r": user, "n": match["host"], "d": str(Path.home()), "%": "%"}
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)

    proxy = expand(settings.get("proxycommand", [""])[0])
    if jumps := settings.get("proxyjump"):
        *earlier, last = jumps[0].split(",")
        through = ["-J", ",".join(earlier)] if earlier else []
        proxy = shlex.join([*ssh, "-oBatchMode=yes", *through, "-W", f"[{host}]:{port}", f"ssh://{last}"])
    known_as = settings.get("hostkeyalias", [host if port == 22 else f"[{host}]:{port}"])[0]
    files = [*settings["userknownhostsfile"][0].split(), *settings["globalknownhostsfile"][0].split()]
    host_keys = _known_keys(known_as, [*files, str(Path.home() / ".ssh/known_hosts")])
    if not host_keys:
        command = shlex.join(["ssh", *given, match["host"]])
        raise Refused(f"The host key of {host} is not in your known_hosts. Run `{command}` once and check it.")
    identities = [Path(expand(name)).expanduser() for name in settings.get("identityfile", [])]
    key_files = tuple(str(path) for path in identities if path.is_file())
    credential = Credential(user, key_files=key_files, use_agent=True, terminal=Terminal())
    return Endpoint(host, port, host_keys, proxy), credential


def _known_keys(name: str, files: list[str]) -> tuple[str, ...]:
    lines = [line.split() for file in files for line in _output(["ssh-keygen", "-F", name, "-f", file]).splitlines()]
    revoked = {words[3] for words in lines if words[0] == "@revoked"}
    return tuple(
        f"{words[1]} {words[2]}"
        for words in lines
        if words[0][0] not in "#@" and words[1].startswith(_KEY_TYPES) and words[2] not in revoked
    )


def _output(command: list[str], *, check: bool = False) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, stdin=subprocess.DEVNULL)
    except FileNotFoundError as error:
        raise Refused(f"Personal mode needs the OpenSSH client, and `{command[0]}` was not found.") from error
    if check and done.returncode:
        raise Refused(f"Your SSH configuration cannot be read: {done.stderr.strip()}")
    return done.stdout
