"""Keeps secrets out of stored DeltaHash keys, which must still come back exactly.

A secret in a key is stored as a placeholder that holds a slow hash of it. Reading looks for the text with that hash
among the known secrets and the environment's values, since this run may not have used the secret yet.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator

import pandas as pd

from nbflow.core import secrets

_PREFIX = "<nbflow secret "
_PLACEHOLDER = re.compile(f"{_PREFIX}[0-9a-f]{{32}}>")
_ROUNDS = 20_000


def redact(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a placeholder for each secret in its text columns."""
    for name, column in _text_columns(table) if secrets.spellings() else ():
        text = "\0".join(column.dropna().tolist())
        if found := sorted((each for each in secrets.spellings() if each in text), key=len, reverse=True):
            pattern = re.compile("|".join(map(re.escape, found)))
            table[name] = column.str.replace(pattern, lambda match: _placeholder(match[0]), regex=True)
    return table


def holds_secret(contents: Iterable[bytes]) -> bool:
    """Return whether a known secret is in any of these stored tables. While none is known, none is read."""
    spellings = [each.encode(errors="surrogatepass") for each in secrets.spellings()]
    return bool(spellings) and any(each in content for content in contents for each in spellings)


def restore(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with the secrets put back. A placeholder stays if its secret is not to be had."""
    for name, column in _text_columns(table):
        if column.str.contains(_PREFIX, regex=False).any():
            secret_of = functools.cache(_find_secret)
            table[name] = column.str.replace(_PLACEHOLDER, lambda match, find=secret_of: find(match[0]), regex=True)  # type: ignore[misc]
    return table


def has_placeholder(table: pd.DataFrame) -> bool:
    return any(column.str.contains(_PLACEHOLDER.pattern).any() for _, column in _text_columns(table))


def _text_columns(table: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    for name, column in list(table.items()):
        if column.dtype != object and pd.api.types.is_string_dtype(column.dtype):
            yield str(name), column


@functools.cache
def _placeholder(secret: str) -> str:
    digest = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="surrogatepass"), b"nbflow key", _ROUNDS, dklen=16)
    return f"{_PREFIX}{digest.hex()}>"


def _find_secret(placeholder: str) -> str:
    for text in itertools.chain(sorted(secrets.spellings(), key=len), os.environ.values()):
        if _placeholder(text) == placeholder:
            secrets.adopt([text])
            return text
    return placeholder
