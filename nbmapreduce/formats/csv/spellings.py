"""How the cells of a column are spelled, which is all that its type depends on."""

import enum
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.formats.tables.arrays import text_bytes, texts
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records import codec

EXACT_DIGITS = 15  # a float keeps any number of this many digits
_WHOLE = "(0|[1-9][0-9]*)"
_LEAD = "[-+]?[1-9][0-9]{0,2}"
_POWER = "[eE][-+]?[0-9]+"
_NO_BREAK = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
# A day and a month in either order, and perhaps a time.
NUMERIC_DATE = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)(?:[T, ]+(.+))?")


class Spelling(enum.Enum):
    """Tried in this order. A pattern may also match cells of an earlier, less certain spelling."""

    INTEGER = "0|-?[1-9][0-9]{0,14}"
    LONG_INTEGER = "-?[1-9][0-9]{15,}"
    POINT_OR_THOUSANDS = _LEAD + r"\.[0-9]{3}"
    COMMA_OR_THOUSANDS = _LEAD + ",[0-9]{3}"
    POINT = rf"[-+]?{_WHOLE}?\.[0-9]+({_POWER})?"
    COMMA = f"[-+]?{_WHOLE},[0-9]+({_POWER})?"
    CODE_OR_POWER = f"{_WHOLE}[eE][0-9]+"  # 12E3 is as likely the name of a part or a well
    UNMARKED_FLOAT = f"-0|-?{_WHOLE}{_POWER}"
    COMMA_GROUPS = _LEAD + "(,[0-9]{3})+"
    COMMA_GROUPS_POINT = _LEAD + r"(,[0-9]{3})+\.[0-9]+"
    POINT_GROUPS = _LEAD + r"(\.[0-9]{3})+"
    POINT_GROUPS_COMMA = _LEAD + r"(\.[0-9]{3})+,[0-9]+"
    NOT_FINITE = "NaN|nan|[-+]?(inf|Inf|Infinity)"
    BOOLEAN = "true|false|True|False|TRUE|FALSE"
    # These have no pattern.
    TEXT = 0
    TEXT_AMID_NUMBERS = 1  # such as "#DIV/0!", or "Total" under a column of ids
    MISSING = 2  # such as NA
    UNTIDY = 3  # changed by `tidied`
    INEXACT = 4  # too many digits for its type
    DAY_FIRST = 5
    MONTH_FIRST = 6
    DAY_OR_MONTH_FIRST = 7
    YEAR_FIRST_OR_LAST = 8  # such as 24-01-02

    __hash__ = object.__hash__  # Enum's own is in Python, and a scan hashes for every column


_PATTERNS = {each: re.compile(each.value) for each in Spelling if isinstance(each.value, str)}
_ANY = re.compile("|".join(f"(?P<{each.name}>{each.value})" for each in _PATTERNS))
_BY_NAME = dict(Spelling.__members__)
_ONES = bytes.maketrans(b"0123456789", b"1" * 10)
_MOST_SHAPES = 200
_MANY_CELLS = 2000  # in a column, for a pass over it alone to pay
_NEIGHBOURS = 10  # the cells that show whether a column is mostly numbers
_FRACTIONS = {
    Spelling.POINT: ".",
    Spelling.CODE_OR_POWER: ".",
    Spelling.UNMARKED_FLOAT: ".",
    Spelling.COMMA_GROUPS: ".",
    Spelling.COMMA_GROUPS_POINT: ".",
    Spelling.COMMA: ",",
    Spelling.POINT_GROUPS: ",",
    Spelling.POINT_GROUPS_COMMA: ",",
}


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.ascii_trim(cells, " \t")


def tidied(cells: pa.Array) -> pa.Array:
    """Numbers without padding, typeset minus signs, or no-break spaces between their thousands."""
    cells = trimmed(cells)
    if text_bytes(cells).to_pybytes().isascii():
        return cells
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    spaced = pc.match_substring_regex(cells, f"^{_LEAD}({_NO_BREAK}[0-9]{{3}})+([.,][0-9]+)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(cells, _NO_BREAK, ""), cells)


def with_point(cells: pa.Array, decimal: str) -> pa.Array:
    """Numbers as Python writes them: a decimal point, and nothing between the thousands."""
    group = "," if decimal == "." else "."
    if group.encode() in text_bytes(cells).to_pybytes():
        cells = pc.replace_substring(cells, group, "")
    return cells if decimal == "." else pc.replace_substring(cells, ",", ".")


def number_spellings(
    cells: Values, missing: Sequence[str], past_text: bool
) -> Iterator[tuple[Spelling, str]]:
    """Each spelling among the cells, with an example. Text ends the search unless `past_text`."""
    if isinstance(cells, list):
        evident = _evident_spellings(cells, missing, past_text)
        if evident is not None:
            yield from evident.items()
            return
        cells = texts(cells)
    if not len(cells):
        return
    if _are_plain_integers(cells):
        yield Spelling.INTEGER, ""
        return
    sample = cells[:_NEIGHBOURS]
    # One pass over the cells for each spelling that is present, which is seldom more than two.
    while len(cells):
        example = cells[0].as_py()
        spelling = next((each for each, p in _PATTERNS.items() if p.fullmatch(example)), None)
        if example in missing:
            same = pc.is_in(cells, texts(missing))
            if mark := pc.max(cells.filter(same)).as_py():
                yield Spelling.MISSING, mark
        elif spelling:
            same = pc.match_substring_regex(cells, f"^({spelling.value})$")
            yield spelling, example
            may_be_long = spelling in _FRACTIONS or spelling is Spelling.LONG_INTEGER
            if may_be_long and not _are_exact(cells.filter(same), spelling):
                yield Spelling.INEXACT, ""
        elif example != tidied(cells[:1])[0].as_py():
            yield Spelling.UNTIDY, example
            cells = tidied(cells)
            continue
        else:
            yield Spelling.TEXT, example
            if not past_text:
                if _is_amid_numbers(example, sample.to_pylist()):
                    yield Spelling.TEXT_AMID_NUMBERS, example
                return
            known = "|".join(pattern.pattern for pattern in _PATTERNS.values())
            cells = tidied(cells)
            same = pc.invert(pc.match_substring_regex(cells, f"^({known})$"))
        cells = cells.filter(pc.invert(same))


def _evident_spellings(
    cells: list[str], missing: Sequence[str], past_text: bool
) -> dict[Spelling, str] | None:
    """For a few cells, without Arrow's cost per call: short numbers, up to any tidy text."""
    found: dict[Spelling, str] = {}
    for cell in dict.fromkeys(cells):
        if cell in missing:
            if cell:
                found.setdefault(Spelling.MISSING, cell)
        elif match := _ANY.fullmatch(cell):
            spelling = _BY_NAME[match.lastgroup or ""]
            if len(cell) > EXACT_DIGITS or ("e" in cell.lower() and spelling in _FRACTIONS):
                return None
            found.setdefault(spelling, cell)
        elif not past_text and cell == cell.strip() and (cell.isascii() or cell[0].isalpha()):
            found[Spelling.TEXT] = cell
            if _is_amid_numbers(cell, cells[:_NEIGHBOURS]):
                found[Spelling.TEXT_AMID_NUMBERS] = cell
            break
        else:
            return None
    return found


def _is_amid_numbers(text: str, neighbours: list[str]) -> bool:
    numbers = sum(map(bool, map(_ANY.fullmatch, neighbours)))
    return numbers > len(neighbours) / 2 and not text.isdigit()


def short_number_spellings(
    columns: Mapping[str, Values], missing: Sequence[str]
) -> dict[str, dict[Spelling, str]]:
    """The spellings of those of a block's columns that hold only short numbers, in one pass."""
    arrays = {
        name: cells
        for name, cells in columns.items()
        if not isinstance(cells, list) and _may_be_short_numbers(cells, missing)
    }
    if not arrays or any(map(str.isdigit, "".join(missing))):  # "-999" has the shape of "-123"
        return {}
    typical = _one_of_each_shape(list(arrays.values()))
    found = (_evident_spellings(cells, missing, past_text=True) for cells in typical)
    return {name: seen for name, seen in zip(arrays, found, strict=True) if seen}


def _may_be_short_numbers(cells: pa.Array, missing: Sequence[str]) -> bool:
    if not len(cells) or (len(cells) > _MANY_CELLS and _are_plain_integers(cells)):
        return False  # `number_spellings` is quicker
    first = cells[0].as_py()
    return first in missing or (len(first) <= EXACT_DIGITS and bool(_ANY.fullmatch(first)))


def _one_of_each_shape(columns: Sequence[pa.Array]) -> Iterator[list[str]]:
    """For each column, cells that differ in more than their digits, or none if many do.

    Only a leading zero bears on a spelling, so -3.25 stands for -7.01, though not for -0.25.
    """
    cells = pa.concat_arrays(columns)
    offsets = codec.text_offsets(cells) - codec.text_offsets(cells)[0]
    data = text_bytes(cells).to_pybytes() + b"  "  # an empty last cell looks past the end
    codes = np.frombuffer(data, np.uint8)
    shapes = np.frombuffer(bytearray(data.translate(_ONES)), np.uint8)
    signs = codes[offsets[:-1]]
    leading = offsets[:-1] + ((signs == ord("-")) | (signs == ord("+")))
    shapes[leading[codes[leading] == ord("0")]] = ord("0")
    coded = codec.text_array(offsets, shapes).dictionary_encode()
    numbers, count = codec.to_numpy(coded.indices), len(coded.dictionary)
    firsts = np.empty(count, np.intp)
    height = len(columns[0])
    for start in range(0, len(cells), height):
        firsts.fill(len(cells))
        np.minimum.at(firsts, numbers[start : start + height], np.arange(start, start + height))
        rows = np.sort(firsts[firsts < len(cells)])
        bounds = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        yield [] if len(rows) > _MOST_SHAPES else [data[a:b].decode() for a, b in bounds]


def _are_plain_integers(cells: pa.Array) -> bool:
    """The commonest column, ten times faster than by a regular expression."""
    offsets = codec.text_offsets(cells)
    codes = np.frombuffer(text_bytes(cells), np.uint8)
    if not len(codes) or (codes - ord("0")).max() > 9:  # bytes below "0" wrap around
        return False
    lengths = offsets[1:] - offsets[:-1]
    firsts = codes.take(offsets[:-1] - offsets[0], mode="clip")
    return bool(lengths.max() <= EXACT_DIGITS and not ((firsts == ord("0")) & (lengths > 1)).any())


def _are_exact(cells: pa.Array, spelling: Spelling) -> bool:
    if spelling is Spelling.LONG_INTEGER:
        try:
            cells.cast(pa.int64())
        except pa.ArrowInvalid:
            return False
        return True
    written = text_bytes(cells).to_pybytes()
    if np.diff(codec.text_offsets(cells)).max() <= EXACT_DIGITS and not (
        b"e" in written or b"E" in written
    ):
        return True
    cells = with_point(cells, _FRACTIONS[spelling])
    doubtful = cells.filter(pc.not_equal(cells.cast(pa.float64()).cast(pa.string()), cells))
    return all(map(_survives_float, codec.decode(doubtful.unique())))


def _survives_float(text: str) -> bool:
    """Whether the float, printed briefly or to as many digits, is this number again."""
    number = float(text)
    if repr(number) == text:
        return True
    try:
        exact = Decimal(text)
    except InvalidOperation:  # an exponent of many digits
        return False
    digits = len(exact.as_tuple().digits)
    return exact == Decimal(repr(number)) or exact == Decimal(f"{number:.{digits - 1}e}")


def date_spellings(values: Values) -> Iterator[tuple[Spelling, str]]:
    cells = trimmed(texts(values) if isinstance(values, list) else values)
    numeric = cells.filter(pc.match_substring_regex(cells, r"^\d\d?[./-]"))
    for cell in codec.decode(numeric.unique()):
        if match := NUMERIC_DATE.fullmatch(cell):
            first, second = int(match[1]), int(match[2])
            if cell[match.end(1)] == "-" and second <= 12 and int(match[3]) <= 31:
                yield Spelling.YEAR_FIRST_OR_LAST, cell
            elif 12 < first <= 31 and second <= 12:
                yield Spelling.DAY_FIRST, cell
            elif 12 < second <= 31 and first <= 12:
                yield Spelling.MONTH_FIRST, cell
            elif first != second and max(first, second) <= 12:
                yield Spelling.DAY_OR_MONTH_FIRST, cell
