"""Deciding a column's type from all of its spellings."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.findings import Spellings
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.spellings import Spelling as S

_WHOLE_OR_CODE = {S.INTEGER, S.LONG_INTEGER, S.CODE_OR_POWER, S.MISSING, S.UNTIDY}
_NEUTRAL = _WHOLE_OR_CODE | {S.UNMARKED_FLOAT, S.NOT_FINITE}
_EITHER = {S.POINT_OR_THOUSANDS, S.COMMA_OR_THOUSANDS}


@dataclasses.dataclass(frozen=True)
class _Convention:
    fractions: frozenset[S]
    groups: frozenset[S]  # spellings with a mark between the thousands
    settling: frozenset[S]


_CONVENTIONS = {
    ".": _Convention(
        fractions=frozenset({S.POINT, S.POINT_OR_THOUSANDS, S.COMMA_GROUPS_POINT}),
        groups=frozenset({S.COMMA_OR_THOUSANDS, S.COMMA_GROUPS, S.COMMA_GROUPS_POINT}),
        settling=frozenset({S.POINT, S.COMMA_GROUPS, S.COMMA_GROUPS_POINT}),
    ),
    ",": _Convention(
        fractions=frozenset({S.COMMA, S.COMMA_OR_THOUSANDS, S.POINT_GROUPS_COMMA}),
        groups=frozenset({S.POINT_OR_THOUSANDS, S.POINT_GROUPS, S.POINT_GROUPS_COMMA}),
        settling=frozenset({S.COMMA, S.POINT_GROUPS_COMMA}),  # 192.168.100.200 settles nothing
    ),
}


@dataclasses.dataclass(frozen=True)
class ColumnType:
    kind: type = str
    declared: bool = False  # by types=, so that a cell may not fit
    decimal: str = "."
    plain: bool = False  # every cell is a number that Arrow's CSV reader parses as it is
    dayfirst: bool = False


def decide_types(
    columns: Mapping[str, Spellings],
    options: CsvOptions,
    delimiters: set[str],
    notice: Callable[[str], None],
) -> dict[str, ColumnType]:
    """`delimiters` are those of the files. Commas alone rule out a decimal comma."""
    marks = options.decimal or ("." if delimiters <= {","} else ".,")
    possible = {name: _possible_marks(name, seen, marks, options) for name, seen in columns.items()}
    settled = {
        name: fitting[0]
        for name, fitting in possible.items()
        if len(fitting) == 1 and columns[name].keys() & _CONVENTIONS[fitting].settling
    }
    agreed = set(settled.values())
    shared_mark = options.decimal or (agreed.pop() if len(agreed) == 1 else None)
    types = {}
    for name, seen in columns.items():
        declared = options.declared(name)
        if declared in (str, bool):
            types[name] = ColumnType(declared, declared=True)
        elif declared in (date, datetime):
            types[name] = ColumnType(declared, True, dayfirst=_dayfirst(name, columns, options))
        elif not declared and S.CODE_OR_POWER in seen and seen.keys() <= _WHOLE_OR_CODE:
            types[name] = ColumnType(str)
            notice(
                f"The column {name!r} is text, since {seen[S.CODE_OR_POWER].cell} may be a code. "
                f"If it is a power of ten, pass types={{{name!r}: float}}."
            )
        elif declared or possible[name]:
            mark = settled.get(name) or shared_mark or _unsettled_mark(name, seen)
            types[name] = _number_type(seen, mark, declared)
            is_guessed = not (declared or options.decimal) and types[name].kind is float
            if is_guessed and S.COMMA in seen and ";" not in delimiters:
                notice(
                    f"{seen[S.COMMA].cell} in the column {name!r} is read with a decimal comma. "
                    f"If such cells are lists, pass types={{{name!r}: str}}."
                )
            if name in settled or options.decimal or types[name].kind is str:
                continue
            for spelling in seen.keys() & _EITHER & _CONVENTIONS[mark].groups:
                notice(
                    f"{seen[spelling].cell} in the column {name!r} is read as thousands, since "
                    f"other columns have {mark!r} as their decimal mark. See decimal= and types=."
                )
            # Semicolons are what spreadsheets write where a point marks the thousands.
            if not shared_mark and ";" in delimiters and S.POINT_OR_THOUSANDS in seen:
                notice(
                    f"{seen[S.POINT_OR_THOUSANDS].cell} in the column {name!r} is read with a "
                    'decimal point. If the point marks thousands, pass decimal=",".'
                )
        else:
            is_boolean = seen.keys() - {S.MISSING, S.UNTIDY} == {S.BOOLEAN}
            types[name] = ColumnType(bool if is_boolean else str)
            if example := seen.get(S.TEXT_AMID_NUMBERS):
                notice(
                    f"The column {name!r} is text because of {brief(example.cell)}. For numbers, "
                    f"name such cells in missing=, or pass types={{{name!r}: float}} and skip "
                    "bad records."
                )
    return types


def _fits(seen: Spellings, mark: str) -> bool:
    convention = _CONVENTIONS[mark]
    return seen.keys() <= _NEUTRAL | convention.fractions | convention.groups


def _possible_marks(name: str, seen: Spellings, marks: str, options: CsvOptions) -> str:
    """The decimal marks with which the column is one of numbers."""
    declared = options.declared(name)
    if declared in (int, float, Decimal):
        seen = {s: e for s, e in seen.items() if s not in (S.TEXT, S.INEXACT, S.BOOLEAN)}
    elif declared or seen.keys() <= {S.MISSING, S.UNTIDY, S.NOT_FINITE}:
        return ""
    return "".join(mark for mark in marks if _fits(seen, mark))


def _unsettled_mark(name: str, seen: Spellings) -> str:
    if example := seen.get(S.COMMA_OR_THOUSANDS):
        raise InputError(
            f"{example.where}: {example.cell} in the column {name!r} could be "
            f"{example.cell.replace(',', '.')} or {example.cell.replace(',', '')}, and no other "
            f'value settles it. Pass decimal="," for the first, decimal="." for the second, or '
            f"types={{{name!r}: str}} to keep the text."
        )
    return "."


def _number_type(seen: Spellings, mark: str, declared: type | None) -> ColumnType:
    if declared:
        return ColumnType(declared, declared=True, decimal=mark)
    convention = _CONVENTIONS[mark]
    fractional = seen.keys() & (convention.fractions | {S.UNMARKED_FLOAT, S.NOT_FINITE})
    if not _fits(seen, mark) or (fractional and S.LONG_INTEGER in seen):
        return ColumnType(str)
    plain = not seen.keys() & (convention.groups | {S.UNTIDY})
    return ColumnType(float if fractional else int, decimal=mark, plain=plain)


def _dayfirst(name: str, columns: Mapping[str, Spellings], options: CsvOptions) -> bool:
    if options.dayfirst is not None or options.date_format:
        return bool(options.dayfirst)
    seen = columns[name]
    orders = seen.keys() & {S.DAY_FIRST, S.MONTH_FIRST}
    if len(orders) == 2:
        raise InputError(
            f"The column {name!r} has both {seen[S.DAY_FIRST].cell} and "
            f"{seen[S.MONTH_FIRST].cell}, so its days and months come in both orders. Correct the "
            "data, or pass dayfirst=True or dayfirst=False to make the others bad records."
        )
    if not orders and (example := seen.get(S.YEAR_FIRST_OR_LAST)):
        raise InputError(
            f"{example.where}: {example.cell} in the column {name!r} could have the year first or "
            'last. Pass date_format="%y-%m-%d" for the first, or else dayfirst=True or '
            "dayfirst=False."
        )
    if not orders and (example := seen.get(S.DAY_OR_MONTH_FIRST)):
        raise InputError(
            f"{example.where}: {example.cell} in the column {name!r} could have the day or the "
            "month first, and no other value settles it. Pass dayfirst=True or dayfirst=False."
        )
    return S.DAY_FIRST in orders
