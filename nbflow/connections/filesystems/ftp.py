"""FTP and FTPS.

fsspec's own class accepts any certificate, leaves the data of implicit FTPS unencrypted, reports every refusal
as a missing file, and takes a listing that broke off for an empty folder.
"""

from __future__ import annotations

import contextlib
import ftplib
import posixpath
import re
import socket
import ssl
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, BinaryIO, cast

from fsspec.implementations.ftp import FTPFileSystem

from nbflow.connections.certificates import Verify, client_context
from nbflow.connections.filesystems.content import Content, opened
from nbflow.connections.filesystems.downloads import Downloads
from nbflow.connections.filesystems.paths import copy_mode, decode_name, encode_name

_IMPLICIT_TLS_PORT = 990
_FINAL_REPLY_SECONDS = 3
_UNKNOWN_COMMAND = ("500", "502", "504")
_PIPELINED_COMMANDS = 100
_UNIX_LINE = re.compile(
    r"(?P<kind>[-d])(?P<mode>\S{9})\S* +\d+ +\S+ +\S+ +(?P<size>\d+) \w{3} +\d+ +[\d:]+ (?P<name>.+)"
)
_DOS_LINE = re.compile(r"\d\d-\d\d-\d+ +\S+ +(?:(?P<kind><DIR>)|(?P<size>\d+)) +(?P<name>.+)")


class _Plain(ftplib.FTP):
    """ftplib's client, which here reads bytes as Latin-1, so that a name in another encoding cannot break a reply."""

    name_encoding = "utf-8"

    def putline(self, line: str) -> None:
        super().putline(encode_name(line, self.name_encoding).decode("latin-1"))

    def getline(self) -> str:
        return self._decoded(super().getline())

    def retrlines(self, cmd: str, callback: Callable[[str], object] | None = None) -> str:
        return super().retrlines(cmd, callback and (lambda line: callback(self._decoded(line))))

    def _decoded(self, line: str) -> str:
        return decode_name(line.encode("latin-1"), self.name_encoding)


class _DataSocket(ssl.SSLSocket):
    def unwrap(self) -> socket.socket:
        """End TLS, unless the server has hung up without that. Its reply says whether the transfer was whole."""
        try:
            return super().unwrap()
        except ssl.SSLError as error:
            if error.reason != "SHUTDOWN_WHILE_IN_INIT":
                raise
            return self


class _ExplicitTls(_Plain, ftplib.FTP_TLS):
    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        # vsftpd and FileZilla refuse a data connection that does not resume the control connection's TLS session.
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = cast(ssl.SSLSocket, self.sock).session
        secured = self.context.wrap_socket(data, server_hostname=self.host, session=session)
        secured.__class__ = _DataSocket
        return secured, size


class _ImplicitTls(_ExplicitTls):
    def getresp(self) -> str:
        # ftplib has no hook between connecting and reading the greeting, which here is already encrypted.
        if self.sock is not None and self.file is not None and not isinstance(self.sock, ssl.SSLSocket):
            self.file.close()
            self.sock = self.context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
        return super().getresp()


class Ftp(Downloads, FTPFileSystem):  # type: ignore[misc]
    """One logged-in session. Every path is absolute."""

    def __init__(
        self,
        host: str,
        *,
        timeout: float,
        port: int | None = None,
        username: str | None = None,
        password: str | None = None,
        acct: str | None = None,
        encoding: str = "utf-8",
        tls: bool | str = False,
        verify: Verify = True,
    ) -> None:
        self.verify = verify
        self.ftp = _Plain()
        port = port or (_IMPLICIT_TLS_PORT if tls == "implicit" else ftplib.FTP_PORT)
        try:
            super().__init__(host, port, username, password, acct, timeout=timeout, encoding=encoding, tls=tls)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        if self.tls:
            client = _ImplicitTls if self.tls == "implicit" or self.port == _IMPLICIT_TLS_PORT else _ExplicitTls
            self.ftp = client(context=client_context(self.verify), timeout=self.timeout, encoding="latin-1")
        else:
            self.ftp = _Plain(timeout=self.timeout, encoding="latin-1")
        self.ftp.name_encoding = self.encoding
        self._is_vsftpd = "vsFTPd" in self.ftp.connect(self.host, self.port)
        if isinstance(self.ftp, ftplib.FTP_TLS) and not isinstance(self.ftp.sock, ssl.SSLSocket):
            try:
                self.ftp.auth()
            except ftplib.error_perm as error:
                raise ConnectionError(f"the server does not offer TLS ({error}), so no password was sent") from None
        try:
            self.ftp.login(*self.cred)
        except ftplib.error_perm as error:
            raise PermissionError(f"the server refused the login ({error}). Check username and password") from None
        if isinstance(self.ftp, ftplib.FTP_TLS):
            self.ftp.prot_p()
        self.home = self.ftp.pwd() or "/"

    def close(self) -> None:
        self.ftp.close()

    def ping(self) -> None:
        self.ftp.voidcmd("TYPE I")

    def pipe_file(self, path: str, value: Content, like: str | None = None, **_: Any) -> None:
        """Write a file, with the permissions of the file ``like`` if there is one."""
        try:
            with opened(value) as source:
                self.ftp.storbinary(f"STOR {path}", source, self.blocksize)
        except (ConnectionError, ssl.SSLError) as error:
            # A server that has hung up on the data, as when its disk is full, may say why on the control connection.
            with contextlib.suppress(OSError, EOFError):
                cast(socket.socket, self.ftp.sock).settimeout(min(self.timeout, _FINAL_REPLY_SECONDS))
                self.ftp.voidresp()
            raise ConnectionError(f"the connection broke off during the upload ({error})") from None
        if (size := self._size(path)) is not None and size < len(value):
            raise OSError(f"the server kept {size:,} of {len(value):,} bytes")
        if like and (mode := self._mode(like)) is not None:
            copy_mode(like, mode, self._mode(path), lambda mode: self._chmod(path, mode))

    def _receive(self, path: str, received: BinaryIO) -> None:
        size = self._size(path)
        try:
            self.ftp.retrbinary(f"RETR {path}", received.write, self.blocksize)
        except ftplib.error_perm:
            self.info(path)
            raise
        if size is not None and received.tell() < size:
            raise OSError(f"the server sent {received.tell():,} of {size:,} bytes")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if self._enter(path):
            return {"name": path, "type": "directory", "size": 0}
        if (size := self._size(path)) is not None:
            return {"name": path, "type": "file", "size": size}
        folder, name = posixpath.split(path)
        # Not every server has SIZE, and a drop box may not allow listing either.
        with contextlib.suppress(ftplib.error_perm):
            if self._enter(folder) and name in self._names():
                return {"name": path, "type": "file", "size": None}
        raise FileNotFoundError(path)

    def ls(
        self, path: str, detail: bool = True, wanted: Callable[[str], bool] = bool, **_: Any
    ) -> list[dict[str, Any]]:
        """List a folder. A name that is not ``wanted`` may come without its type, size and time."""
        # Servers expand wildcards in the argument of a listing command, so it gets none.
        if not self._enter(path):
            raise FileNotFoundError(path)
        try:
            listed = {name: facts for name, facts in self.ftp.mlsd() if facts.get("type") not in ("cdir", "pdir")}
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise
            listed = self._list_without_mlsd()
        found: list[dict[str, Any]] = [
            {"name": posixpath.join(path, name), "type": "other"} for name in listed if not wanted(name)
        ]
        for name in filter(wanted, listed):
            with contextlib.suppress(FileNotFoundError):
                found.append(self._describe(posixpath.join(path, name), listed[name]))
        # The time in the text of LIST has no seconds and no zone, so each file's is asked for.
        undated = [entry for entry in found if entry["type"] == "file" and "mtime" not in entry]
        for entry, modified in zip(undated, self._times([entry["name"] for entry in undated]), strict=True):
            entry["mtime"] = modified
        return found

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        if path != "/" and not self._enter(path):
            self.makedirs(posixpath.dirname(path))
            try:
                self.ftp.mkd(path)
            except ftplib.error_perm:
                if not self._enter(path):
                    raise

    def _describe(self, path: str, facts: dict[str, str]) -> dict[str, Any]:
        kind = facts.get("type", "").lower()
        if kind == "dir":
            return {"name": path, "type": "directory"}
        if kind != "file" or "size" not in facts:
            return self.info(path)
        modified = {"mtime": _timestamp(facts["modify"])} if "modify" in facts else {}
        return {"name": path, "type": "file", "size": int(facts["size"]), **modified}

    def _list_without_mlsd(self) -> dict[str, dict[str, str]]:
        """Return the names from NLST, with the type and size from LIST where its line has a known form."""
        names, lines = self._names(), list[str]()
        if names:
            with contextlib.suppress(ftplib.error_perm):
                self.ftp.retrlines("LIST -a" if self._is_vsftpd else "LIST", lines.append)
        facts = {
            line["name"]: {"type": "dir"} if line["kind"] in ("d", "<DIR>") else {"type": "file", "size": line["size"]}
            for text in lines
            if (line := _UNIX_LINE.fullmatch(text) or _DOS_LINE.fullmatch(text))
        }
        return {name: facts.get(name, {}) for name in names}

    def _times(self, paths: list[str]) -> list[datetime | None]:
        # Not every server takes a command before it has answered the last one.
        step = _PIPELINED_COMMANDS if self._is_vsftpd else 1
        times: list[datetime | None] = []
        for start in range(0, len(paths), step):
            batch = paths[start : start + step]
            for path in batch:
                self.ftp.putcmd(f"MDTM {path}")
            for _ in batch:
                try:
                    times.append(_timestamp(self.ftp.voidresp()[4:]))
                except ftplib.error_perm:
                    times.append(None)
        return times

    def _mode(self, path: str) -> int | None:
        if self._size(path) is None:
            return None
        try:
            lines = self.ftp.sendcmd(f"STAT {path}").splitlines()
        except (ftplib.error_perm, ftplib.error_temp):
            return None
        for line in map(_UNIX_LINE.fullmatch, map(str.lstrip, lines)):
            if line and posixpath.basename(line["name"]) == posixpath.basename(path):
                return int("".join("0" if flag in "-ST" else "1" for flag in line["mode"]), 2)
        return None

    def _chmod(self, path: str, mode: int) -> None:
        try:
            self.ftp.voidcmd(f"SITE CHMOD {mode:03o} {path}")
        except ftplib.error_perm as error:
            raise PermissionError(str(error)) from None

    def _names(self) -> list[str]:
        try:
            # vsftpd leaves out names that start with a dot, and other servers may take -a for a name.
            names = [posixpath.basename(name) for name in self.ftp.nlst(*["-a"] * self._is_vsftpd)]
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if "no files" in str(error).lower():
                return []
            raise
        return [name for name in names if name not in (".", "..")]

    def _enter(self, folder: str) -> bool:
        try:
            self.ftp.cwd(folder)
        except ftplib.error_perm:
            return False
        return True

    def _size(self, path: str) -> int | None:
        self.ftp.voidcmd("TYPE I")
        try:
            return self.ftp.size(path)
        except ftplib.error_perm:
            return None


def _timestamp(stamp: str) -> datetime:
    return datetime.strptime(stamp.strip()[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
