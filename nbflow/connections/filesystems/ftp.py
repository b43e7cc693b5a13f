"""FTP and FTPS.

fsspec's own class accepts any certificate, leaves the data of implicit FTPS unencrypted, reports every refusal
as a missing file, and takes a listing that broke off for an empty folder.
"""

from __future__ import annotations

import contextlib
import ftplib
import io
import posixpath
import socket
import ssl
from datetime import UTC, datetime
from typing import Any, cast

from fsspec.implementations.ftp import FTPFileSystem

from nbflow.connections.certificates import Verify, client_context

_IMPLICIT_TLS_PORT = 990
_LAST_WORD_SECONDS = 3
_UNKNOWN_COMMAND = ("500", "502", "504")


class _ExplicitTls(ftplib.FTP_TLS):
    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        # vsftpd and FileZilla refuse a data connection that does not resume the control connection's TLS session.
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = cast(ssl.SSLSocket, self.sock).session
        return self.context.wrap_socket(data, server_hostname=self.host, session=session), size


class _ImplicitTls(_ExplicitTls):
    def getresp(self) -> str:
        # ftplib has no hook between connecting and reading the greeting, which here is already encrypted.
        if self.sock is not None and self.file is not None and not isinstance(self.sock, ssl.SSLSocket):
            self.file.close()
            self.sock = self.context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
        return super().getresp()


class Ftp(FTPFileSystem):  # type: ignore[misc]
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
        self.ftp = ftplib.FTP()
        port = port or (_IMPLICIT_TLS_PORT if tls == "implicit" else ftplib.FTP_PORT)
        try:
            super().__init__(host, port, username, password, acct, timeout=timeout, encoding=encoding, tls=tls)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        if self.tls:
            client = _ImplicitTls if self.tls == "implicit" or self.port == _IMPLICIT_TLS_PORT else _ExplicitTls
            self.ftp = client(context=client_context(self.verify), timeout=self.timeout, encoding=self.encoding)
        else:
            self.ftp = ftplib.FTP(timeout=self.timeout, encoding=self.encoding)
        self.ftp.connect(self.host, self.port)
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

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        try:
            self.ftp.storbinary(f"STOR {path}", io.BytesIO(value), self.blocksize)
        except (ConnectionError, ssl.SSLError) as error:
            # A server that has hung up on the data, as when its disk is full, may say why on the control connection.
            with contextlib.suppress(OSError, EOFError):
                cast(socket.socket, self.ftp.sock).settimeout(min(self.timeout, _LAST_WORD_SECONDS))
                self.ftp.voidresp()
            raise ConnectionError(f"the connection broke off during the upload ({error})") from None
        if (size := self._size(path)) is not None and size < len(value):
            raise OSError(f"the server kept {size:,} of {len(value):,} bytes")

    def cat_file(self, path: str, **_: Any) -> bytes:
        size = self._size(path)
        received = io.BytesIO()
        try:
            self.ftp.retrbinary(f"RETR {path}", received.write, self.blocksize)
        except ftplib.error_perm:
            self.info(path)
            raise
        if size is not None and received.tell() < size:
            raise OSError(f"the server sent {received.tell():,} of {size:,} bytes")
        return received.getvalue()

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

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[dict[str, Any]]:
        # Servers expand wildcards in the argument of a listing command, so it gets none.
        if not self._enter(path):
            raise FileNotFoundError(path)
        try:
            listed = [(name, facts) for name, facts in self.ftp.mlsd() if facts.get("type") not in ("cdir", "pdir")]
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise
            listed = [(name, {}) for name in self._names()]
        found = []
        for name, facts in listed:
            with contextlib.suppress(FileNotFoundError):
                found.append(self._describe(posixpath.join(path, name), facts))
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
        if kind == "file" and {"size", "modify"} <= facts.keys():
            return {"name": path, "type": "file", "size": int(facts["size"]), "mtime": _moment(facts["modify"])}
        # The text of LIST has no standard, no seconds and no time zone, so each file is asked about.
        try:
            modified = _moment(self.ftp.voidcmd(f"MDTM {path}")[4:])
        except ftplib.error_perm:
            modified = None
        return {**self.info(path), "mtime": modified}

    def _names(self) -> list[str]:
        try:
            names = [posixpath.basename(name) for name in self.ftp.nlst()]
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


def _moment(stamp: str) -> datetime:
    return datetime.strptime(stamp.strip()[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
