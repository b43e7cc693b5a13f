"""SFTP.

fsspec's own class trusts any host key, never times out, makes folders that all may write to, and can rename only
on servers with OpenSSH's extension.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import stat
from datetime import UTC, datetime
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

_WINDOW = 2 * 2**20


class _ExpectKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, expected: str | None) -> None:
        self.expected = expected

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if self.expected is None:
            raise paramiko.SSHException(
                f"the server's host key is not known. Have its owner confirm the fingerprint, then pass "
                f"host_key={key.fingerprint!r}, or add the key to ~/.ssh/known_hosts"
            )
        if not {key.fingerprint, key.get_base64()} & set(self.expected.split()):
            raise paramiko.SSHException(
                f"the server's host key ({key.get_name()} {key.fingerprint}) is not the one in host_key. "
                "Ask its owner whether it has changed"
            )


class Sftp(SFTPFileSystem):  # type: ignore[misc]
    """One logged-in session. Every path is absolute."""

    cachable = False

    def __init__(
        self,
        host: str,
        *,
        timeout: float,
        host_key: str | None = None,
        known_hosts: str | os.PathLike[str] | None = None,
        verify: bool = True,
        **options: Any,
    ) -> None:
        self.timeout = timeout
        self.client = paramiko.SSHClient()
        if verify is False:
            self.client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        else:
            self.client.set_missing_host_key_policy(_ExpectKey(host_key))
            if host_key is None:
                self.client.load_system_host_keys(os.path.expanduser(known_hosts) if known_hosts else None)
        if "key_filename" in options:
            options["key_filename"] = os.path.expanduser(options["key_filename"])
        # Trying the user's other keys first can use up the attempts that a server allows.
        search = not options.keys() & {"password", "key_filename", "pkey"}
        waits = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout)
        try:
            super().__init__(host, **{"allow_agent": search, "look_for_keys": search, **waits, **options})
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        try:
            self.client.connect(self.host, **self.ssh_kwargs)
        except paramiko.AuthenticationException as error:
            raise PermissionError(
                f"the server refused the login ({error}). Check username, and password or key_filename"
            ) from None
        except paramiko.SSHException as error:
            # Which of these it is depends on which of paramiko's two timers ends first.
            if isinstance(error.__context__, TimeoutError) or str(error) == "No existing session":
                raise TimeoutError from None
            raise
        transport = self.client.get_transport()
        assert transport is not None
        # SSHClient.open_sftp would wait for the server's first reply without a time-out.
        channel = transport.open_session(timeout=self.timeout)
        channel.settimeout(self.timeout)
        channel.invoke_subsystem("sftp")
        self.ftp = paramiko.SFTPClient(channel)
        self.home = self.ftp.normalize(".")

    def close(self) -> None:
        self.client.close()

    def ping(self) -> None:
        self.ftp.normalize(".")

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        with self.ftp.open(path, "wb", bufsize=0) as file:
            # paramiko drops the errors of pipelined writes, unless a plain write follows and collects them.
            file.set_pipelined(True)
            for start in range(0, len(value) - 1, file.MAX_REQUEST_SIZE):
                file.write(value[start : min(start + file.MAX_REQUEST_SIZE, len(value) - 1)])
            file.set_pipelined(False)
            file.write(value[-1:])
        # It also drops the error of closing, which is where some servers store the file.
        if (size := self.ftp.stat(path).st_size) not in (None, len(value)):
            raise OSError(f"the server kept {size:,} of {len(value):,} bytes")

    def cat_file(self, path: str, **_: Any) -> bytes:
        size = self.ftp.stat(path).st_size or 0
        with self.ftp.open(path, "rb") as file:
            # A window at a time: paramiko's own limit on requests leaves a thread spinning if the connection drops.
            windows = [(start, min(_WINDOW, size - start)) for start in range(0, size, _WINDOW)]
            data = b"".join([*(block for window in windows for block in file.readv([window])), file.read()])
        if len(data) < size:
            raise OSError(f"the server sent {len(data):,} of {size:,} bytes")
        return data

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return _describe(path, self.ftp.stat(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[dict[str, Any]]:
        found = []
        for entry in self.ftp.listdir_attr(path):
            name = posixpath.join(path, entry.filename)
            with contextlib.suppress(FileNotFoundError):
                found.append(self.info(name) if stat.S_ISLNK(entry.st_mode or 0) else _describe(name, entry))
        # paramiko takes a connection that closes for the end of the listing.
        self.ping()
        return found

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        try:
            self.ftp.stat(path)
        except FileNotFoundError:
            self.makedirs(posixpath.dirname(path))
            try:
                self.ftp.mkdir(path, 0o775)
            except OSError:
                if not self.isdir(path):
                    raise

    def rm_file(self, path: str) -> None:
        self.ftp.remove(path)

    def mv(self, old: str, new: str, **_: Any) -> None:
        try:
            self.ftp.posix_rename(old, new)
        except (ConnectionError, TimeoutError):
            raise
        except OSError:
            self.ftp.rename(old, new)


def _describe(path: str, entry: paramiko.SFTPAttributes) -> dict[str, Any]:
    return {
        "name": path,
        "type": "directory" if stat.S_ISDIR(entry.st_mode or 0) else "file",
        "size": entry.st_size,
        "mtime": None if entry.st_mtime is None else datetime.fromtimestamp(entry.st_mtime, UTC),
    }
