"""The options of `read_csv`, checked when it is called."""

import dataclasses
import functools
import string
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.files.streams import encoding_name

DELIMITERS = "\t;|,"  # the rarest in ordinary text first, which settles a tie
LONG_DELIMITER = "::"  # the one that is detected, as in MovieLens
AUTO = "auto"
TYPES = (str, int, float, bool, Decimal, date, datetime)
MISSING = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N")


def check_mark(mark: object, name: str) -> None:
    allowed = set(string.punctuation + " \t\x01\x1f") - ({'"'} if name == "delimiter" else set())
    if not isinstance(mark, str) or mark not in allowed:
        example = '";" or "\\t"' if name == "delimiter" else '"\'"'
        raise UsageError(f"{name} is one punctuation character, such as {example}, not {mark!r}.")


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    types: type | tuple[tuple[str, type], ...]  # of every column, or of some by name
    delimiter: str | None
    decimal: str | None
    header: bool | tuple[str, ...]
    skip_rows: int | None
    encoding: str
    quotechar: str | None
    missing: tuple[str, ...]
    dayfirst: bool | None
    date_format: str | None
    comment: str | None = AUTO
    escapechar: str | None = AUTO
    keep_rows: bool = False

    @classmethod
    def checked(cls, **given: Any) -> "CsvOptions":
        given["types"] = _types(given["types"])
        given["header"] = _header(given["header"])
        given["encoding"] = encoding_name(given["encoding"])
        given["missing"] = _missing(given["missing"])
        for name in ("comment", "escapechar"):
            given[name] = given[name] or None
        options = cls(**given)
        options._check_marks()
        if options.decimal not in (None, ".", ","):
            raise UsageError(f'decimal is "." or ",", not {options.decimal!r}.')
        rows = options.skip_rows
        if rows is not None and (type(rows) is not int or rows < 0):
            raise UsageError(f"skip_rows is the number of lines above the header, not {rows!r}.")
        if not isinstance(given["dayfirst"], bool | None):
            raise UsageError(f"dayfirst is True or False, not {options.dayfirst!r}.")
        if not isinstance(given["date_format"], str | None):
            raise UsageError(
                f'date_format is text such as "%d.%m.%Y", not {options.date_format!r}.'
            )
        return options

    def _check_marks(self) -> None:
        if self.delimiter is not None and not _is_long_delimiter(self.delimiter):
            check_mark(self.delimiter, "delimiter")
        for name in ("quotechar", "escapechar"):
            if getattr(self, name) not in (None, AUTO):
                check_mark(getattr(self, name), name)
        comment = self.comment
        if comment not in (None, AUTO) and not (isinstance(comment, str) and _is_marks(comment)):
            raise UsageError(f'comment is punctuation, such as "#" or "//", not {comment!r}.')
        if self.escapechar not in (None, AUTO) and not self.quote:
            raise UsageError("escapechar needs a quotechar. Leave quotechar at its default.")
        marks = [self.delimiter, self.quote, self.escapechar, comment]
        marks = [mark for mark in marks if mark not in (None, AUTO)]
        if len(set(marks)) < len(marks) or (self.quote or "\n") in (self.delimiter or ""):
            raise UsageError("delimiter, quotechar, escapechar and comment must differ.")

    @property
    def quote(self) -> str | None:
        return '"' if self.quotechar == AUTO else self.quotechar

    def declared(self, name: str) -> type | None:
        return self.types if isinstance(self.types, type) else self._by_name.get(name)

    @functools.cached_property
    def _by_name(self) -> dict[str, type]:
        return {} if isinstance(self.types, type) else dict(self.types)


def _is_marks(text: str) -> bool:
    return set(text) <= set(string.punctuation + " \t")


def _is_long_delimiter(delimiter: object) -> bool:
    """Letters rule out a pattern such as `\\s+`, and a tab typed as two characters."""
    return isinstance(delimiter, str) and len(delimiter) > 1 and _is_marks(delimiter)


def _types(types: Any) -> type | tuple[tuple[str, type], ...]:
    if types is None:
        return ()
    for kind in types.values() if isinstance(types, Mapping) else [types]:
        if not any(kind is known for known in TYPES):
            raise UsageError(
                f"types takes {', '.join(known.__name__ for known in TYPES)}, for every column or "
                f'as in {{"zip": str}}, not {kind!r}. Convert to other types with map.'
            )
    return tuple(types.items()) if isinstance(types, Mapping) else types


def _header(header: Any) -> bool | tuple[str, ...]:
    if isinstance(header, bool) or header is None:  # None as in pandas
        return bool(header)
    names = tuple(header) if isinstance(header, Sequence) and not isinstance(header, str) else ()
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise UsageError(
            f"header is True, False or a list of distinct column names, not {header!r}. "
            "To pass over lines above the header, use skip_rows."
        )
    return names


def _missing(missing: Any) -> tuple[str, ...]:
    if missing is None:
        return ("", *MISSING)
    several = isinstance(missing, Iterable) and not isinstance(missing, str)
    marks = tuple(missing) if several else (missing,)
    if not all(isinstance(mark, str) for mark in marks):
        raise UsageError(f'missing is a list of cells as text, such as ["-999"], not {missing!r}.')
    return ("", *marks)
