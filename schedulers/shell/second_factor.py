"""Handles what a login node asks once it has accepted a key, such as a code from a phone."""

import getpass
import threading
from collections.abc import Sequence

import paramiko

from schedulers.errors import Unavailable

ANSWER_SECONDS = 120  # As long as sshd waits by default.


class SecondFactorNeeded(Unavailable):
    def __init__(self, message: str, own_address: str = "") -> None:
        super().__init__(message)
        self.own_address = own_address  # This machine's end of the connection.


class Terminal:
    """The person who started the command. Only the main thread asks them, since nobody watches it later."""

    def __init__(self) -> None:
        self.has_asked = False

    @property
    def is_attended(self) -> bool:
        return threading.current_thread() is threading.main_thread()

    def refuse_unattended_retry(self, host: str) -> None:
        """Each try could ring the person's phone, or count towards locking their account."""
        if self.has_asked and not self.is_attended:
            advice = "Signing in again needs your second factor: stop the portal and start it again. Your jobs go on."
            raise SecondFactorNeeded(f"The connection to {host} was lost. {advice}")

    def ask(self, text: str, prompts: Sequence[tuple[str, bool]]) -> list[str]:
        if text:
            print(_printable(text), flush=True)
        return [(input if is_shown else getpass.getpass)(_printable(prompt)) for prompt, is_shown in prompts]


def answer(transport: paramiko.Transport, host: str, user: str, terminal: Terminal | None) -> None:
    """Finish signing in. A question that nobody can answer ends the connection, so it counts as no wrong answer."""
    person = terminal if terminal and terminal.is_attended else None
    own_address = getattr(transport.sock, "getsockname", lambda: [""])()[0]
    unanswered: list[str] = []

    def reply(title: str, instructions: str, prompts: Sequence[tuple[str, bool]]) -> list[str]:
        text = f"{title}\n{instructions}".strip()
        if terminal and (text or prompts):
            terminal.has_asked = True
        try:
            if person:
                return person.ask(text, prompts)
        except EOFError:
            pass
        if prompts:
            unanswered.append(_printable(prompts[0][0]).strip()[-100:])
            transport.close()
        return []

    if person:
        transport.auth_timeout = ANSWER_SECONDS
    try:
        try:
            transport.auth_interactive(user, reply)
        except paramiko.BadAuthenticationType:
            if password := reply("", "", [(f"Password of {user}@{host}: ", False)]):
                transport.auth_password(user, password[0], fallback=False)
    except (paramiko.SSHException, OSError, EOFError):
        pass
    if not transport.is_authenticated():
        why = f'and nobody is there to answer "{unanswered[0]}"' if unanswered else "and none was accepted in time"
        raise SecondFactorNeeded(f"{host} asks {user} for a second factor, {why}.", own_address)


def _printable(text: str) -> str:
    return "".join(char for char in text if char.isprintable() or char == "\n")
