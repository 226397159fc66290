"""Debian's OpenSMTPD on a loopback port. It delivers into a folder, and relays nothing.

It runs without TLS, because release 6.8 fails every handshake when it is built with OpenSSL 3, as on Debian 12.
"""

import email
import email.policy
import os
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import eventually, free_port, need
from tests.support.services import daemon

CONFIG = """
table people {{ {people} }}
listen on 127.0.0.1 port {port} hostname mail.example.edu
action keep maildir "{folder}/inbox" virtual <people>
match from local for domain example.edu action keep
"""
# Its queue and control socket have fixed paths. In namespaces of its own, it cannot meet the machine's mail.
APART = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "sh", "-ec"]
START = "hostname localhost; mount -t tmpfs -o mode=755 none /var/spool; mount -t tmpfs -o mode=755 none /run; "


class OpenSmtpd:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"

    def wait_for(self, to, subject):
        def delivered():
            files = (self.folder / "inbox/new").glob("*")
            messages = (email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in files)
            return next((found for found in messages if found["To"] == to and subject in found["Subject"]), None)

        return eventually(delivered, 30)


@contextmanager
def running(*addresses):
    """The server knows these addresses, and refuses any other."""
    if Path("/usr/sbin/sendmail").exists() and not Path("/usr/sbin/smtpd").exists():
        pytest.skip("left out: OpenSMTPD cannot be installed beside this machine's mail server")
    need("OpenSMTPD, as root", os.geteuid() == 0 and shutil.which("smtpd"))
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        server = OpenSmtpd(folder := Path(name))
        folder.chmod(0o755)
        (folder / "inbox").mkdir()
        shutil.chown(folder / "inbox", "nobody")
        people = ", ".join(f'"{address}" = nobody' for address in addresses)
        (folder / "smtpd.conf").write_text(CONFIG.format(folder=folder, people=people, port=server.port))
        with daemon([*APART, f"{START} exec smtpd -d -f {folder}/smtpd.conf"], server.port, stop=signal.SIGKILL):
            yield server
