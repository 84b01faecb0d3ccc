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

    @classmethod
    def checked(cls, **given: Any) -> "CsvOptions":
        given["types"] = _types(given["types"])
        given["header"] = _header(given["header"])
        given["encoding"] = encoding_name(given["encoding"])
        given["missing"] = _missing(given["missing"])
        options = cls(**given)
        for name in ("delimiter", "quotechar"):
            if given[name] is not None:
                check_mark(given[name], name)
        if options.delimiter and options.delimiter == options.quotechar:
            raise UsageError("delimiter and quotechar must differ.")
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

    def declared(self, name: str) -> type | None:
        return self.types if isinstance(self.types, type) else self._by_name.get(name)

    @functools.cached_property
    def _by_name(self) -> dict[str, type]:
        return {} if isinstance(self.types, type) else dict(self.types)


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
