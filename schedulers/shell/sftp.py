"""A user's files over SFTP."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import paramiko
from paramiko import sftp as wire

from schedulers.shell.disk import PIECE_BYTES, Entry, real, shown

_PACKET = 32_768
_VERSION_HEADER = re.compile(rb"\0\0..\x02\0\0\0\x03", re.DOTALL)  # The packet's length, its type, and version 3.
_MAX_BANNER_BYTES = 2**17


class _Client(paramiko.SFTPClient):
    def _send_version(self: Any) -> int:
        """Greet the server, and skip what the user's start-up files print before it answers."""
        self._send_packet(wire.CMD_INIT, paramiko.Message().add_int(3))
        header = self._read_all(9)
        for _ in range(_MAX_BANNER_BYTES):
            if _VERSION_HEADER.fullmatch(header):
                self._read_all(int.from_bytes(header[:4]) - 5)
                return 3
            header = header[1:] + self._read_all(1)
        raise paramiko.SFTPError("it printed text without end")


class _Answers:
    def __init__(self) -> None:
        self.messages: dict[int, tuple[int, paramiko.Message]] = {}

    def _async_response(self, kind: int, message: paramiko.Message, number: int) -> None:
        self.messages[number] = (kind, message)


class SftpDisk:
    """Implements `Disk`. It lists and resolves paths itself, because paramiko fails on a name that is not UTF-8."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._client: Any = _Client(channel)
        self.home = self.resolve(".")

    def entries(self, path: str) -> Iterator[Entry]:
        handle = self._client._request(wire.CMD_OPENDIR, _encode(path))[1].get_binary()
        with suppress(EOFError):
            while True:
                message = self._client._request(wire.CMD_READDIR, handle)[1]
                for _ in range(message.get_int()):
                    name, _long_name = shown(message.get_binary()), message.get_binary()
                    attributes = paramiko.SFTPAttributes._from_msg(message)  # type: ignore[attr-defined]
                    if name not in (".", ".."):
                        yield _entry(name, attributes)
        self._client._request(wire.CMD_CLOSE, handle)

    def stat(self, path: str, *, follow: bool = True) -> Entry:
        return _entry(posixpath.basename(path), (self._client.stat if follow else self._client.lstat)(_encode(path)))

    def resolve(self, path: str) -> str:
        message = self._client._request(wire.CMD_REALPATH, _encode(path))[1]
        message.get_int()
        return shown(message.get_binary())

    def read(self, path: str, length: int) -> Iterator[bytes]:
        """Yield the file without paramiko's readv, which on a busy machine fetches packets twice and keeps them."""
        with self._client.open(_encode(path), "rb") as file:
            offset = 0
            while piece := self._read_range(file.handle, offset, min(offset + PIECE_BYTES, length)):
                yield piece
                offset += len(piece)

    def _read_range(self, handle: bytes, start: int, end: int) -> bytes:
        """Request all packets of a range at once. The result ends early where one comes back short."""
        answers, asked, packets = _Answers(), {}, []
        for at in range(start, end, _PACKET):
            size = min(_PACKET, end - at)
            asked[self._client._async_request(answers, wire.CMD_READ, handle, wire.int64(at), size)] = size
        while len(answers.messages) < len(asked):
            self._client._read_response()
        with suppress(EOFError):
            for number, size in asked.items():
                kind, message = answers.messages[number]
                if kind == wire.CMD_STATUS:
                    self._client._convert_status(message)
                packets.append(message.get_binary())
                if len(packets[-1]) < size:
                    break
        return b"".join(packets)

    def create(self, path: str, mode: int | None = None) -> None:
        with self._client.open(_encode(path), "wxb") as file:
            if mode is not None:
                file.chmod(mode)

    def write(self, path: str, offset: int, data: bytes) -> None:
        with self._client.open(_encode(path), "r+b", bufsize=0) as file:
            file.seek(offset)
            for start in range(0, len(data), _PACKET):
                # The last packet waits for the answers to all. Without that, paramiko would not notice a full disk.
                file.set_pipelined(start + _PACKET < len(data))
                file.write(data[start : start + _PACKET])

    def make_folder(self, path: str) -> None:
        self._client.mkdir(_encode(path))

    def remove(self, path: str) -> None:
        self._client.remove(_encode(path))

    def replace(self, path: str, target: str) -> None:
        self._client.posix_rename(_encode(path), _encode(target))


def _encode(path: str) -> bytes:
    return real(path).encode(errors="surrogateescape")


def _entry(name: str, attributes: paramiko.SFTPAttributes) -> Entry:
    return Entry(name, attributes.st_mode or 0, attributes.st_size or 0, attributes.st_mtime or 0)
