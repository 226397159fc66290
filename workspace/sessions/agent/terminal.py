"""Run a shell on a pseudo-terminal, which outlives its viewers.

A viewer is sent the length of the earlier output on a line, then that output, then whatever follows. It sends lines of
JSON: {"input": TEXT}, {"size": [ROWS, COLUMNS]}, and {"shown": BYTES} for output that it has drawn.
"""

import fcntl
import io
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
import weakref
from contextlib import suppress
from typing import List

from .tls import Connection
from .wire import in_background

KEPT_BYTES = 2**19
AHEAD_BYTES = 2**17  # A viewer is never further behind than this and what is kept, so Ctrl-C shows at once.


class Terminal:
    def __init__(self, command: List[str]) -> None:
        self.typed_at = self.watched_at = time.monotonic()
        self.viewers = 0
        self.has_ended = self.has_been_used = False
        self._kept = bytearray()
        self._written = 0
        self._changed = threading.Condition()
        self._master, slave = os.openpty()
        weakref.finalize(self, os.close, self._master)  # It closes once no thread or viewer can use it.
        self._resize(24, 80)
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=dict(os.environ, TERM="xterm-256color"),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        in_background(self._record)
        in_background(self._notice_end)

    def attach(self, viewer: Connection) -> None:
        unshown = [0]
        with self._changed:
            self.viewers += 1
        in_background(self._show, viewer, unshown)
        try:
            with io.BufferedReader(viewer) as lines:
                for message in map(json.loads, iter(lambda: lines.readline(2**20), b"")):
                    if "input" in message:
                        self._type(message["input"].encode(errors="replace"))
                    elif "size" in message:
                        self._resize(*message["size"])
                    else:
                        with self._changed:
                            unshown[0] -= message["shown"]
                            self._changed.notify_all()
        finally:
            with self._changed:
                self.viewers -= 1
                self.watched_at = time.monotonic()
                unshown.clear()
                self._changed.notify_all()

    def end(self) -> None:
        """End the shell and all that it started, which a scheduler that tracks jobs by process group would miss."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self.process.send_signal(signal.SIGHUP)
            self.process.wait(1)
        listed = os.listdir("/proc") if sys.platform == "linux" else subprocess.getoutput("ps -A -o pid=").split()
        for pid in map(int, filter(str.isdigit, listed)):
            with suppress(OSError):
                if os.getsid(pid) == self.process.pid:
                    os.kill(pid, signal.SIGKILL)

    def log_last_output(self) -> int:
        """Log the output of a shell that ended before anyone typed, which says why, and return its exit status."""
        sys.stderr.buffer.write(self._kept[-2000:])
        return self.process.returncode

    def _type(self, data: bytes) -> None:
        self.typed_at, self.has_been_used = time.monotonic(), True
        while data:
            data = data[os.write(self._master, data) :]

    def _resize(self, rows: int, columns: int) -> None:
        size = [min(max(count, 1), 2000) for count in (rows, columns)]
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
        with suppress(OSError):  # Signal even at the same size, so that a full-screen program redraws for a new viewer.
            group = os.tcgetpgrp(self._master)
            if group > 0:
                os.killpg(group, signal.SIGWINCH)

    def _record(self) -> None:
        with suppress(OSError):
            for data in iter(lambda: os.read(self._master, 2**16), b""):
                with self._changed:
                    self._kept += data
                    del self._kept[:-KEPT_BYTES]
                    self._written += len(data)
                    self._changed.notify_all()

    def _notice_end(self) -> None:
        self.process.wait()
        time.sleep(0.2)  # Its last output needs time to arrive.
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _show(self, viewer: Connection, unshown: List[int]) -> None:
        """Send the output to a viewer. `unshown` is emptied when the viewer has gone."""
        with self._changed:
            data, sent = b"%d\n" % len(self._kept) + self._kept, self._written

        def has_news() -> bool:
            return not unshown or self.has_ended or (self._written > sent and unshown[0] < AHEAD_BYTES)

        with suppress(OSError):
            while data:
                viewer.sendall(data)
                with self._changed:
                    if unshown:
                        unshown[0] += len(data)
                    self._changed.wait_for(has_news)
                    data = bytes(self._kept[sent - self._written :]) if unshown and self._written > sent else b""
                    sent = self._written
            viewer.shutdown(socket.SHUT_RDWR)
