"""The rows and fields of delimited text, and the repairs that let Arrow's strict parser read it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow as pa

from nbflow.errors import DataError, plural
from nbflow.tables.formats import Remarks
from nbflow.tables.kernels import all_match
from nbflow.tables.spelling import shown

_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_LINE_END = r"\r\n|\r|\n"


def line_at(text: str, position: int) -> int:
    """The number of the line that holds this position, whatever the line endings."""
    return text.count("\n", 0, position) + text.count("\r", 0, position) - text.count("\r\n", 0, position) + 1


class Syntax:
    """One way to split text. Arrow forgives an unclosed quote and keeps padding, so this looks first."""

    def __init__(self, separator: str, quotes: bool = True, trim: bool = True) -> None:
        self.separator, self.quotes = separator, quotes
        blanks = " \t".replace(separator, "")
        self._padding = blanks if trim else ""
        self._gap = gap = f"\\x{ord(separator):02x}"
        self._special = self._padding + ('"' if quotes else "")
        self._bare = bare = rf"[^{gap}\r\n]"
        quoted = rf"[{blanks}]*+({_QUOTED})[{blanks}]*+|" if quotes else "(?!)()|"
        self._field = re.compile(rf"(?:{quoted}({bare}*+))({gap}|{_LINE_END}|\Z)")

    def rows(self, text: str, position: int) -> Iterator[tuple[list[str], int]]:
        """Each row's values, and where the row ends. Bad quotes are left for ``repair`` to report."""
        while position < len(text):
            fields, position = self._fields(text, position)
            yield [field[1:-1].replace('""', '"') if self._is_quoted(field) else field for field in fields], position

    def is_tidy(self, text: str) -> bool:
        """Whether every quote is in order and no field is padded."""
        if not any(character in text for character in self._special):
            return True
        first, last = (rf"[^{self._gap}\r\n{barred}]" for barred in (self._special, self._padding))
        field = ('(?:"[^"]*")+|' if self.quotes else "") + f"{first}(?:{self._bare}*{last})?|"
        # As bytes, RE2 passes over a whole file in one linear scan.
        return all_match(pa.array([text], pa.large_binary()), rf"(?:(?:{field})[{self._gap}\r\n])*(?:{field})")

    def repair(self, text: str, start: int, width: int, remarks: Remarks) -> str:
        """The text from ``start`` on, with every row unpadded and ``width`` fields long."""
        unpadded = f"(?<![{self._padding}])" if self._padding else ""
        field = rf"[^{self._gap}\r\n{self._special}]{self._bare}*+{unpadded}|"
        field = f"(?>{_QUOTED}|{field})" if self.quotes else f"(?>{field})"
        tidy_rows = re.compile(rf"(?:(?:{field}{self._gap}){{{width - 1}}}{field}(?:{_LINE_END}))++")
        parts, short, long, exact = [], [], [], False
        while start < len(text):
            if run := tidy_rows.match(text, start):
                parts.append(run[0])
                start, exact = run.end(), True
                continue
            fields, end = self._fields(text, start)
            fields = [self._well_quoted(field, text, start) for field in fields]
            if any(field not in ("", '""') for field in fields[width:]):
                raise DataError(
                    f"line {line_at(text, start)} has {len(fields)} fields, but the header has {width}: "
                    f"{shown(text[start:end].rstrip())}. Put quotes around a value that holds {self.separator!r}, "
                    "or give separator or header_row if they were misread."
                )
            if any(fields):
                exact |= len(fields) == width
                if len(fields) != width:
                    (short if len(fields) < width else long).append(start)
            # After a bare CR, an empty line that ended in LF would merge with it.
            parts.append(self.separator.join(fields[:width] + [""] * (width - len(fields))) + "\r\n")
            start = end
        if short:
            remarks.warnings.append(
                f"{_lines(text, short)} fewer fields than the header's {width}; the last columns are missing there. "
                "Check that the file is whole, or give footer_rows for a footer."
            )
        if long and exact:
            remarks.warnings.append(
                f"{_lines(text, long)} extra, empty fields at the end, unlike other lines. "
                f"Check that no value there holds an unquoted {self.separator!r}."
            )
        return "".join(parts)

    def _fields(self, text: str, position: int) -> tuple[list[str], int]:
        """One row's fields, with their quotes and without padding, and where the row ends."""
        fields = []
        for match in self._field.finditer(text, position):
            quoted, bare, end = match.groups()
            fields.append(quoted or bare.strip(self._padding))
            if end != self.separator:
                break
        return fields, match.end()

    def _is_quoted(self, field: str) -> bool:
        return self.quotes and field.startswith('"') and re.fullmatch(_QUOTED, field) is not None

    def _well_quoted(self, field: str, text: str, position: int) -> str:
        if not self.quotes or not field.startswith('"') or self._is_quoted(field):
            return field
        if field.count('"') % 2 or field.endswith('"'):
            raise DataError(
                f"line {line_at(text, position)} has a quote that is not closed where its field ends: {shown(field)}. "
                'Check that the file is whole and that a quote inside quotes is doubled (""), '
                "or give quotes=False if quotes are ordinary characters in it."
            )
        return '"' + field.replace('"', '""') + '"'  # Text that only starts with a quotation: "Big" Jim.


def _lines(text: str, positions: list[int]) -> str:
    first = f"Line {line_at(text, positions[0])}"
    return f"{first} has" if len(positions) == 1 else f"{first} and {plural(len(positions) - 1, 'more line')} have"
