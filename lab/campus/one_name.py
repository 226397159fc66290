"""Stands for the name that the login nodes share: `one_name.py PORT COMMAND...` gives connections to each in turn."""

import itertools
import signal
import socket
import subprocess
import sys

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    for command in itertools.cycle(sys.argv[2:]):
        with listener.accept()[0] as connection:
            subprocess.Popen(["env", "--default-signal", *command.split()], stdin=connection, stdout=connection)
