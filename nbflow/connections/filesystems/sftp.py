"""SFTP.

fsspec's own class trusts any host key, never times out, makes folders that all may write to, and can rename only
on servers with OpenSSH's extension.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO, cast

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READDIR

from nbflow.connections.filesystems.content import Content, opened
from nbflow.connections.filesystems.downloads import Downloads
from nbflow.connections.filesystems.host_keys import HostKeyError, HostKeyPolicy, algorithms_of
from nbflow.connections.filesystems.paths import copy_mode, decode_name, encode_name

_SSH_PORT = 22
_WINDOW = 2 * 2**20


class _SftpClient(paramiko.SFTPClient):
    """paramiko's client, which takes every name for UTF-8, with an encoding. It also reports a failed close."""

    encoding = "utf-8"

    def _adjust_cwd(self, path: str | bytes) -> bytes:
        return path if isinstance(path, bytes) else encode_name(path, self.encoding)

    def entries(self, folder: str) -> Iterator[tuple[str, paramiko.SFTPAttributes]]:
        handle = self._ask(CMD_OPENDIR, self._adjust_cwd(folder)).get_binary()
        with contextlib.suppress(EOFError):
            while True:
                reply = self._ask(CMD_READDIR, handle)
                for _ in range(reply.get_int()):
                    name, _long_name = reply.get_binary(), reply.get_binary()
                    attributes = paramiko.SFTPAttributes._from_msg(reply)  # type: ignore[attr-defined]
                    if name not in (b".", b".."):
                        yield decode_name(name, self.encoding), attributes
        # This also raises if the listing ended because the connection did.
        self._ask(CMD_CLOSE, handle)

    def commit(self, file: paramiko.SFTPFile) -> None:
        """Close a written file. Some servers store it only now, and ``file.close`` would drop their error."""
        file._closed = True  # type: ignore[attr-defined]
        self._ask(CMD_CLOSE, cast(bytes, file.handle))

    def _ask(self, command: int, argument: bytes) -> paramiko.Message:
        reply: paramiko.Message = self._request(command, argument)[1]  # type: ignore[attr-defined]
        return reply


class Sftp(Downloads, SFTPFileSystem):  # type: ignore[misc]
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
        encoding: str = "utf-8",
        **options: Any,
    ) -> None:
        self.timeout, self.encoding = timeout, encoding
        self.client = paramiko.SSHClient()
        if verify is False:
            self.client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        else:
            port = options.get("port", _SSH_PORT)
            policy = HostKeyPolicy(host if port == _SSH_PORT else f"[{host}]:{port}", host_key, known_hosts)
            self.client.set_missing_host_key_policy(policy)
            options["transport_factory"] = policy.transport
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
            self._log_in()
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
        self.ftp = _SftpClient(channel)
        self.ftp.encoding = self.encoding
        self.home = self.ftp.normalize(".")

    def _log_in(self) -> None:
        """Connect, asking for each of the server's host keys in turn, since a fingerprint does not tell its type."""
        disabled = dict(self.ssh_kwargs.get("disabled_algorithms") or {})
        refusal = None
        while True:
            try:
                self.client.connect(self.host, **self.ssh_kwargs | {"disabled_algorithms": disabled})
                return
            except HostKeyError as error:
                algorithms, tried = algorithms_of(error.key), disabled.get("keys", ())
                if not error.other_type_may_match or set(algorithms) <= set(tried):
                    raise
                refusal, disabled["keys"] = error, [*tried, *algorithms]
                self.client.close()
            except paramiko.AuthenticationException:
                raise
            except (paramiko.SSHException, EOFError, ConnectionError) as error:
                raise refusal or error from None  # The server has no other key.

    def close(self) -> None:
        self.client.close()

    def ping(self) -> None:
        self.ftp.normalize(".")

    def pipe_file(self, path: str, value: Content, like: str | None = None, **_: Any) -> None:
        """Write a file, with the permissions of the file ``like`` if there is one."""
        with opened(value) as source, self.ftp.open(path, "wb", bufsize=0) as file:
            if like:
                self._copy_permissions(like, file)
            # paramiko drops the errors of pipelined writes, unless a plain write follows and collects them.
            file.set_pipelined(True)
            for left in range(len(value) - 1, 0, -file.MAX_REQUEST_SIZE):
                file.write(source.read(min(left, file.MAX_REQUEST_SIZE)))
            file.set_pipelined(False)
            file.write(source.read())
            self.ftp.commit(file)
        # A drop box may show nothing, or take the file away at once.
        with contextlib.suppress(PermissionError, FileNotFoundError):
            if (size := self.ftp.stat(path).st_size) not in (None, len(value)):
                raise OSError(f"the server kept {size:,} of {len(value):,} bytes")

    def _copy_permissions(self, source: str, file: paramiko.SFTPFile) -> None:
        try:
            old, new = self.ftp.stat(source), file.stat()
        except (ConnectionError, TimeoutError):
            raise
        except OSError:
            return
        if new.st_uid is not None and old.st_gid not in (None, new.st_gid):
            with contextlib.suppress(OSError):  # Only a member of the group may.
                file.chown(new.st_uid, old.st_gid or 0)
        copy_mode(source, old.st_mode, new.st_mode, file.chmod)

    def _receive(self, path: str, received: BinaryIO) -> None:
        size = self.ftp.stat(path).st_size or 0
        with self.ftp.open(path, "rb") as file:
            # A window at a time: paramiko's own limit on requests leaves a thread spinning if the connection drops.
            windows = [(start, min(_WINDOW, size - start)) for start in range(0, size, _WINDOW)]
            received.writelines(block for window in windows for block in file.readv([window]))
            received.write(file.read())
        if received.tell() < size:
            raise OSError(f"the server sent {received.tell():,} of {size:,} bytes")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return _describe(path, self.ftp.stat(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[dict[str, Any]]:
        found = []
        for name, entry in list(self.ftp.entries(path)):
            full = posixpath.join(path, name)
            with contextlib.suppress(FileNotFoundError):
                found.append(self.info(full) if stat.S_ISLNK(entry.st_mode or 0) else _describe(full, entry))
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
        except PermissionError:
            self._make_unseen(path)

    def _make_unseen(self, path: str) -> None:
        """Make a folder in a drop box, which does not tell what exists. If that fails, so will the write."""
        try:
            self.ftp.mkdir(path, 0o775)
        except FileNotFoundError:
            if path != "/":
                self._make_unseen(posixpath.dirname(path))
                self.ftp.mkdir(path, 0o775)
        except (ConnectionError, TimeoutError):
            raise
        except OSError:
            return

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
