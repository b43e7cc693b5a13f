"""Files in a folder or on a server."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import posixpath
import ssl
from collections.abc import Callable, Iterator
from datetime import timedelta
from numbers import Real
from typing import Any, cast
from urllib.parse import urlsplit

import pandas as pd

from nbflow.connections.base import Connection, action, check_timeout, failure
from nbflow.connections.caller import remark, stop_if_cancelled
from nbflow.connections.certificates import certificate_fault
from nbflow.connections.credentials import hide_password, hide_private
from nbflow.connections.filesystems.backend import SERVER_OPTIONS, Backend, LocalBackend, open_backend, scheme_of
from nbflow.connections.filesystems.content import Content, LocalContent, StreamedContent
from nbflow.connections.filesystems.paths import TEMPORARY_NAME, inside
from nbflow.core.errors import ActionError, FlowError, NbflowError, suggest
from nbflow.core.portability import file_error
from nbflow.core.secrets import Secret, mask, reveal
from nbflow.core.table import is_table, to_pandas

Path = str | os.PathLike[str]

_TIME_FIELDS = ("mtime", "LastModified", "last_modified", "updated", "created")


class Storage(Connection):
    """Files in a folder, or at an ``ftp``, ``ftps``, ``sftp``, ``s3`` or any other fsspec URL.

    Paths are relative to that folder, cannot leave it, and are never wildcards. Certificates and host keys are
    verified, and a server that is silent for ``timeout`` seconds fails the call. ``direct=True`` uploads straight to
    the final name, for a server that forbids renaming; a failed upload may then leave part of a file.

    ``options`` are ``username`` and ``password``; for FTPS ``verify`` (a certificate file); for SFTP ``host_key``,
    ``known_hosts`` and ``key_filename``; for other URLs, those of their fsspec file system.

    Example::

        partner = nf.Storage("ftps://ftp.example.org/in", username="sync", password=nf.secret("FTP_PW"))
        nf.Storage("exports").upload("id,name", "members.csv")
    """

    thread_safe = True

    def __init__(self, url: Path | Secret, *, timeout: float = 30, direct: bool = False, **options: Any) -> None:
        if not isinstance(url, str | os.PathLike | Secret):
            raise FlowError(f"Storage takes a folder or a URL such as 'sftp://host/in', not {type(url).__name__}.")
        check_timeout("Storage", timeout)
        self.url = url if isinstance(url, Secret) else os.fspath(url)
        self.timeout = timeout
        self.direct = direct
        self.options = {name: value for name, value in options.items() if value is not None}
        self._shown_options = hide_private(self.options)
        self._shown_url = repr(self.url if isinstance(self.url, Secret) else hide_password(self.url))
        self._backend: Backend | None = None
        if isinstance(self.url, str):
            _check_url(self.url, self.options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._shown_options.items())
        return mask(f"{type(self).__name__}({self._shown_url}{options})")

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    @action
    def upload(self, data: bytes | str | pd.DataFrame, path: Path) -> None:
        """Write a file, whole or not at all, making its folders and replacing any file of that name.

        Text is written as UTF-8, and a table in the format of the path's extension.

        Example::

            nf.Storage("exports").upload(pd.DataFrame({"id": [1, 2]}), "2025/members.csv")
        """
        content = _as_bytes(data, path)
        with self._at("write", path) as (backend, target):
            with contextlib.suppress(PermissionError):  # A drop box allows writing, but no look-up.
                _check_is_no_folder(backend, target, path)
            if self.direct:
                backend.write_directly(target, content)
            else:
                backend.write(target, content, stop_if_cancelled)

    @action(writes=False)
    def download(self, path: Path) -> bytes:
        """Return the bytes of a file.

        Example::

            nf.Action("partner", "download", {"path": "out/receipt.pdf"}, into="receipt")
        """
        with self._at("read", path) as (backend, source):
            return bytes(backend.fs.cat_file(source))

    @action(writes=False)
    def list(self, path: Path = "", pattern: str = "*", min_age: float | timedelta = 0) -> pd.DataFrame:
        """List the files of one folder by name, in a table of ``path``, ``name``, ``size`` and ``modified`` (UTC).

        ``pattern`` ignores case and, as in a shell, matches a name that starts with a dot only if it does too.
        ``min_age`` leaves out files changed in the last so many seconds, which someone may still be writing.

        Example::

            nf.Action("partner", "list", {"path": "inbox", "pattern": "*.csv", "min_age": 60}, into="files")
        """
        if not isinstance(pattern, str) or "/" in pattern:
            raise ActionError(
                f"pattern matches names, as '*.csv' does, so it cannot be {pattern!r}. Folders go in path."
            )
        seconds = min_age.total_seconds() if isinstance(min_age, timedelta) else min_age
        if not isinstance(seconds, Real) or not seconds >= 0:
            raise ActionError(f"min_age is a number of seconds or a timedelta, 0 or more, not {min_age!r}.")
        with self._at("list", path) as (backend, folder):
            wanted = functools.partial(_matches, pattern)
            files = _listing(backend.entries(folder, wanted), inside(backend.root, path), wanted)
        if not seconds:
            return files
        if files["modified"].isna().any():
            raise ActionError(f"{self._shown_url} does not tell when its files changed. Leave out min_age.")
        age = pd.Timestamp.now("UTC") - files["modified"]
        return files[age.dt.total_seconds() >= seconds].reset_index(drop=True)

    @action
    def move(self, path: Path, to: Path, overwrite: bool = False) -> None:
        """Rename a file, making folders as needed. If ``to`` ends with ``/``, the file keeps its name in there.

        Example::

            nf.Action("partner", "move", {"path": "{{ item.path }}", "to": "done/"})
        """
        # With the lock held, parallel branches cannot both find the same name free.
        with self._action_lock, self._at("move", path) as (backend, source):
            if isinstance(to, str) and to.endswith("/"):
                to += posixpath.basename(source)
            target = backend.full(inside(backend.root, to))
            _check_is_file(backend, source, path)
            if target == source:
                return
            if _check_is_no_folder(backend, target, to) and not overwrite:
                raise FileExistsError(f"{os.fspath(to)!r} already exists. Choose another name, or pass overwrite=True")
            backend.move(source, target)

    @action
    def delete(self, path: Path) -> None:
        """Delete one file. A missing file or a folder is an error.

        Example::

            nf.Action("partner", "delete", {"path": "inbox/old.csv"})
        """
        with self._at("delete", path) as (backend, target):
            _check_is_file(backend, target, path)
            backend.fs.rm_file(target)

    @contextlib.contextmanager
    def _at(self, verb: str, path: Path) -> Iterator[tuple[Backend, str]]:
        """Yield a live backend and its name for ``path``. Any error in the block becomes an ActionError."""
        url = reveal(self.url)
        if isinstance(self.url, Secret):
            hide_password(url)
            _check_url(url, self.options)
        # Servers limit the logins of one user, so parallel branches share a session and take turns.
        with self._action_lock if scheme_of(url) in SERVER_OPTIONS else contextlib.nullcontext():
            try:
                backend = self._live_backend(url)
            except NbflowError:
                raise
            except Exception as error:
                raise failure(f"cannot connect to {self._shown_url}: {self._cause(error)}", error) from None
            full = backend.full(inside(backend.root, path))
            stop_if_cancelled()
            doing = f"cannot {verb} {os.fspath(path) or '.'!r} in {self._shown_url}"
            try:
                yield backend, full
            except NbflowError:
                raise
            except FileNotFoundError as error:
                raise failure(f"{doing}: {_missing(backend, full, verb, error)}", error) from None
            except BaseException as error:
                if scheme_of(url) in SERVER_OPTIONS:
                    self.close()
                if not isinstance(error, Exception):
                    raise
                local = isinstance(backend, LocalBackend)
                cause = f"{file_error(error, full)}." if local and isinstance(error, OSError) else self._cause(error)
                raise failure(f"{doing}: {cause}", error) from None

    def _live_backend(self, url: str) -> Backend:
        backend = self._backend
        if backend is not None and backend.alive():
            return backend
        with self._action_lock:
            if self._backend is backend:
                self.close()
            if self._backend is None:
                self._backend = open_backend(url, reveal(self.options), self.timeout)
            return self._backend

    def _cause(self, error: Exception) -> str:
        text = (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
        if isinstance(error, ssl.SSLCertVerificationError):
            text = (
                f"its certificate is not trusted ({certificate_fault(error)}). "
                "If its owner has a certificate authority of their own, pass that certificate's file as verify"
            )
        elif isinstance(error, TimeoutError):
            text = f"timed out, with no answer in {self.timeout:g} s. Check the address, or raise timeout"
        elif isinstance(error, EOFError):
            text = "the server closed the connection"
        elif text == "Failure":
            text = "the server answered 'Failure', which in SFTP often means a full disk or quota"
        return " ".join([f"{text.rstrip('. ')}.", *getattr(error, "__notes__", ())])


def folder_entries(storage: Storage, path: str) -> dict[str, bool] | None:
    """Return ``{name: whether it is a folder}`` for what a folder holds, or None if the path is no folder."""
    with storage._at("list", path) as (backend, folder):
        if folder != backend.root and backend.kind(folder) != "directory":
            return None
        kinds = {posixpath.basename(entry["name"]): entry["type"] for entry in backend.entries(folder, bool)}
    return {name: kind == "directory" for name, kind in kinds.items() if name and not TEMPORARY_NAME.fullmatch(name)}


def download_to(storage: Storage, path: str, target: os.PathLike[str]) -> None:
    """Copy a file to this machine without holding it in memory."""
    with storage._at("read", path) as (backend, source):
        _check_is_file(backend, source, path)
        backend.fs.get_file(source, os.fspath(target))


def _check_url(url: str, options: dict[str, Any]) -> None:
    scheme = scheme_of(url)
    if scheme in ("file", "local") and options:
        raise FlowError(
            f"Storage takes {hide_password(url)!r} for a folder, which has no option {next(iter(options))!r}. "
            "A server's URL starts with ftp://, ftps://, sftp:// or s3://."
        )
    if scheme in SERVER_OPTIONS:
        for name in options:
            if name not in SERVER_OPTIONS[scheme]:
                raise FlowError(f"Storage on {scheme} has no option {name!r}. {suggest(name, SERVER_OPTIONS[scheme])}")
        try:
            parts = urlsplit(url, allow_fragments=False)
            sound = bool(parts.hostname) and parts.port != 0 and not parts.query
        except ValueError:
            sound = False
        if not sound:
            raise FlowError(
                f"Storage cannot read the URL {mask(hide_password(url))!r}. Write it as {scheme}://host:port/folder, "
                "and pass username, password and other options as keywords."
            )


def _as_bytes(data: object, path: Path) -> Content:
    if isinstance(data, LocalContent | StreamedContent):
        return cast(Content, data)
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if is_table(data):
        from nbflow.tables.writing import table_bytes

        written = table_bytes(to_pandas(data), os.fspath(path))
        remark(written.notes, written.warnings)
        return cast(bytes, written.data)
    raise ActionError(f"upload takes text, bytes or a table, not {type(data).__name__}.")


def _check_is_file(backend: Backend, full: str, path: Path) -> None:
    if not _check_is_no_folder(backend, full, path):
        raise FileNotFoundError(full)


def _check_is_no_folder(backend: Backend, full: str, path: Path) -> bool:
    """Refuse anything but a file or a free name, and return whether the file exists."""
    kind = "directory" if full == backend.root or os.fspath(path).endswith("/") else backend.kind(full)
    if kind not in ("file", None):
        what = "a folder" if kind == "directory" else "a device or pipe"
        raise IsADirectoryError(f"{os.fspath(path)!r} is {what}. Give the path of a file")
    return kind == "file"


def _missing(backend: Backend, full: str, verb: str, error: FileNotFoundError) -> str:
    if verb == "write":
        return f"{str(error).rstrip('.')}."
    folder, name = posixpath.split(full)
    what = "there is no such folder." if verb == "list" else "there is no such file."
    if full != backend.root:
        with contextlib.suppress(Exception):
            names = sorted(posixpath.basename(entry["name"]) for entry in backend.entries(folder, lambda _: False))
            if known := [other for other in names if other != name and not other.startswith(".")]:
                return f"{what} {suggest(name, known)}"
    return what


def _matches(pattern: str, name: str) -> bool:
    # The empty name is the object that marks a folder in S3.
    if not name or TEMPORARY_NAME.fullmatch(name) or (name.startswith(".") and not pattern.startswith(".")):
        return False
    return fnmatch.fnmatchcase(name.lower(), pattern.lower())


def _listing(entries: list[dict[str, Any]], folder: str, wanted: Callable[[str], bool]) -> pd.DataFrame:
    files = {posixpath.basename(entry["name"]): entry for entry in entries if entry["type"] == "file"}
    names = sorted(filter(wanted, files))
    return pd.DataFrame(
        {
            "path": pd.array([posixpath.join(folder, name) for name in names], dtype="str"),
            "name": pd.array(names, dtype="str"),
            "size": pd.array([files[name].get("size") for name in names], dtype="Int64"),
            "modified": pd.to_datetime([_modified(files[name]) for name in names], utc=True).as_unit("us"),
        }
    )


def _modified(entry: dict[str, Any]) -> Any:
    moment = next((entry[field] for field in _TIME_FIELDS if entry.get(field) is not None), None)
    return pd.Timestamp.fromtimestamp(moment, "UTC") if isinstance(moment, int | float) else moment
