"""A TCP relay between the portal and the lab, which a test can cut."""

import socket
import threading
from contextlib import suppress

from tests.support import free_port


class Relay:
    def __init__(self, target_port):
        self.port = free_port()
        self.hold_answers = False
        self.on_request = lambda data: None
        self._target = target_port
        self._sockets = []
        self.open()

    def open(self):
        self.hold_answers = False
        listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._sockets += [near, far]
                threading.Thread(target=self._pump, args=[near, far, False], daemon=True).start()
                threading.Thread(target=self._pump, args=[far, near, True], daemon=True).start()

    def _pump(self, source, sink, is_answer):
        with suppress(OSError):
            while data := source.recv(65536):
                if not is_answer:
                    self.on_request(data)
                if not (is_answer and self.hold_answers):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
