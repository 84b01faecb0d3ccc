"""Strings. UTF-8 orders and matches as code points do, so most need no guard."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.forms import typed
from nbmapreduce.compiler.kernels.characters import Characters, non_ascii, rows_with, without
from nbmapreduce.compiler.kernels.table import Outcome, kernel
from nbmapreduce.compiler.nested import Lists, Records
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors import MAX_TEXT, Constant, Mask, Numbers, Texts, Vector
from nbmapreduce.records.codec import to_numpy

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_NEVER_IN_UTF8 = 255
_FARTHEST = 2**30  # Arrow's slices overflow on bounds near the ends of int64


def _text(value: str) -> pa.Scalar:
    """With its type: inferring one makes pyarrow import pandas, which takes a second."""
    return pa.scalar(value, pa.string())


def _operand(vector: Vector) -> Any:
    return _text(vector.value) if isinstance(vector, Constant) else vector.arrow()


def _compare(name: str, a: Texts, b: Texts | str) -> Outcome:
    other = b.array if isinstance(b, Texts) else _text(b)
    return Numbers(to_numpy(pc.call_function(name, [a.array, other])))


for _symbol, _name in {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}.items():
    kernel(f"{{}} {_symbol} {{}}", "str, =str", "str, str")(partial(_compare, _name))


@kernel("len({})", "str")
def length(a: Texts) -> Outcome:
    lengths = np.diff(a.bytes[0]) if a.is_ascii else to_numpy(pc.utf8_length(a.array))
    return Numbers(lengths.astype(np.int64))


@kernel("bool({})", "str")
def is_filled(a: Texts) -> Outcome:
    return Numbers(np.diff(a.bytes[0]) > 0)


@kernel("{} + {}", "str, =str", "=str, str", "str, str")
def concatenate(*parts: Texts | str) -> Outcome:
    size = max(part.size for part in parts if isinstance(part, Texts))
    fields = [Constant(part, size) if isinstance(part, str) else part for part in parts]
    return join_fields("", Records(fields, None, size))


@kernel("{}.join({})", "=str, tuple")
def join_fields(separator: str, parts: Records) -> Outcome:
    fields = [typed(field) for field in parts.fields]
    if any(field.kind is not str for field in fields) or all(map(_is_constant, fields)):
        return None
    fixed = [separator, *(field.value for field in fields if isinstance(field, Constant))]
    if sum(map(len, fixed)) * parts.size > MAX_TEXT:
        raise TooLarge
    return Texts(pc.binary_join_element_wise(*map(_operand, fields), _text(separator)))


def _is_constant(vector: Vector) -> bool:
    return isinstance(vector, Constant)


@kernel("{}.join({})", "=str, list")
def join_items(separator: str, parts: Lists) -> Outcome:
    if typed(parts.flat).kind is not str or (array := parts.arrow()) is None:
        return None
    return Texts(pc.binary_join(array, _text(separator)))


def _change_case(method: str, differing: Characters, a: Texts) -> Outcome:
    if a.is_ascii:
        return Texts(pc.call_function(f"ascii_{method}", [a.array]))
    return Texts(pc.call_function(f"utf8_{method}", [a.array])), differing.in_rows(a)


def _differs(method: str, character: str) -> bool:
    """A capital sigma's lower case depends on its place in the word."""
    arrows = pc.call_function(f"utf8_{method}", [_text(character)]).as_py()
    return (method, character) == ("lower", "Σ") or arrows != getattr(character, method)()


for _name in "lower", "upper":
    kernel(f"{{}}.{_name}()", "str")(
        partial(_change_case, _name, Characters(partial(_differs, _name)))
    )


def _ascii_only(name: str, a: Texts) -> Outcome:
    return Texts(pc.call_function(name, [a.array])), non_ascii(a)


for _name, _arrows in ("title", "title"), ("capitalize", "capitalize"), ("casefold", "lower"):
    kernel(f"{{}}.{_name}()", "str")(partial(_ascii_only, f"ascii_{_arrows}"))


def _all_are(others: Characters, a: Texts) -> Outcome:
    return Numbers((np.diff(a.bytes[0]) > 0) & ~others.in_rows(a))


def _fails(method: str, character: str) -> bool:
    return not getattr(character, method)()


for _name in "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace":
    kernel(f"{{}}.{_name}()", "str")(partial(_all_are, Characters(partial(_fails, _name))))


def _is_cased(name: str, a: Texts) -> Outcome:
    return Numbers(to_numpy(pc.call_function(name, [a.array]))), non_ascii(a)


for _name in "lower", "upper", "title":
    kernel(f"{{}}.is{_name}()", "str")(partial(_is_cased, f"ascii_is_{_name}"))


def _strip(side: str, a: Texts, characters: str = _WHITESPACE) -> Outcome:
    if a.is_ascii or characters.isascii():
        ascii_ones = characters.encode("ascii", "ignore").decode()
        return Texts(getattr(pc, f"ascii_{side}trim")(a.array, ascii_ones))
    return Texts(getattr(pc, f"utf8_{side}trim")(a.array, characters))


for _side in "", "l", "r":
    kernel(f"{{}}.{_side}strip()", "str")(partial(_strip, _side))
    kernel(f"{{}}.{_side}strip({{}})", "str, =str")(partial(_strip, _side))


def _has_affix(name: str, a: Texts, affixes: str | Sequence[Any]) -> Outcome:
    found = np.zeros(a.size, bool)
    for affix in [affixes] if isinstance(affixes, str) else affixes:
        if Constant(affix, 1).kind is not str:
            return None
        found |= to_numpy(getattr(pc, name)(a.array, affix))
    return Numbers(found)


kernel("{}.startswith({})", "str, =str", "str, =tuple")(partial(_has_affix, "starts_with"))
kernel("{}.endswith({})", "str, =str", "str, =tuple")(partial(_has_affix, "ends_with"))


@kernel("{} in {}", "=str, str")
def contains(part: str, a: Texts) -> Outcome:
    needle, (offsets, data) = part.encode(), a.bytes
    if not needle:
        return Constant(True, a.size)
    # Its first and last bytes rule out nearly every place at the speed of memory.
    count = max(len(data) - len(needle) + 1, 0)
    places = np.flatnonzero((data[:count] == needle[0]) & (data[len(needle) - 1 :] == needle[-1]))
    for position in range(1, len(needle) - 1):
        places = places[data[places + position] == needle[position]]
    rows = np.searchsorted(offsets, places, "right") - 1
    found = np.zeros(a.size, bool)
    found[rows[places + len(needle) <= offsets[rows + 1]]] = True
    return Numbers(found)


@kernel("{}.find({})", "str, =str")
def find(a: Texts, part: str) -> Outcome:
    return Numbers(to_numpy(pc.find_substring(a.array, part)).astype(np.int64)), non_ascii(a)


@kernel("{}.count({})", "str, =str")
def count(a: Texts, part: str) -> Outcome:
    return Numbers(to_numpy(pc.count_substring(a.array, part)).astype(np.int64)) if part else None


@kernel("{}.replace({}, {})", "str, =str, =str")
def replace(a: Texts, old: str, new: str) -> Outcome:
    return Texts(pc.replace_substring(a.array, old, new)) if old else None


@kernel("{}.translate({})", "str, =dict")
def translate(a: Texts, table: dict[Any, Any]) -> Outcome:
    """For tables that replace or delete ASCII characters, which are one byte in any text."""
    replacements = np.arange(256).astype(np.uint8)
    for old, new in table.items():
        if not all(
            type(code) is int and 0 <= code < 128 for code in (old, 0 if new is None else new)
        ):
            return None
        replacements[old] = _NEVER_IN_UTF8 if new is None else new
    data = np.frombuffer(a.bytes[1].tobytes().translate(replacements.tobytes()), np.uint8)
    return without(a, data, data == _NEVER_IN_UTF8)


@kernel("{}[{}:{}]", "str, =bound, =bound")
def cut(a: Texts, start: int | None, stop: int | None) -> Outcome:
    start, stop = start or 0, _FARTHEST if stop is None else stop
    if max(abs(start), abs(stop)) > _FARTHEST:
        return None
    if a.is_ascii:
        return Texts(pc.binary_slice(a.array.view(pa.binary()), start, stop).view(pa.string()))
    return Texts(pc.utf8_slice_codeunits(a.array, start, stop))


@kernel("{}[{}]", "str, =int")
def character(a: Texts, index: int) -> Outcome:
    result = cut(a, index, index + 1 or None)
    return (result, np.diff(result.bytes[0]) == 0) if isinstance(result, Texts) else None


@kernel("str({})", "int")
@kernel("format({})", "int")
def digits(a: Vector) -> Outcome:
    return Texts(pa.array(np.ascontiguousarray(a.numbers())).cast(pa.string()))


@kernel("format({}, {})", "int, =str")
def padded_digits(a: Vector, specification: str) -> Outcome:
    texts, parts = digits(a), re.fullmatch(r"(0?)([1-9][0-9]?)?d?", specification)
    if parts is None or not isinstance(texts, Texts):
        return None
    return Texts(pc.ascii_lpad(texts.array, int(parts[2] or 0), parts[1] or " ")), a.numbers() < 0


def _parse(a: Texts, kind: pa.DataType, doubtful: Mask) -> Outcome:
    array = pc.if_else(pa.array(doubtful), _text("0"), a.array) if doubtful.any() else a.array
    return Numbers(to_numpy(array.cast(kind))), doubtful


def _unusual(a: Texts, usual: Mask) -> Mask:
    """Rows that are not a minus sign or none, then a digit, then usual bytes."""
    offsets, data = a.bytes
    if not len(data):
        return np.ones(a.size, bool)
    signed = (data.take(offsets[:-1], mode="clip") == ord("-")) & (np.diff(offsets) > 0)
    usual[offsets[:-1][signed]] = True
    first = offsets[:-1] + signed
    no_digit = (first >= offsets[1:]) | (data.take(first, mode="clip") - np.uint8(48) > 9)
    return np.asarray(no_digit | rows_with(a, ~usual))


@kernel("int({})", "str")
def parse_int(a: Texts) -> Outcome:
    offsets, data = a.bytes
    return _parse(a, pa.int64(), _unusual(a, data - np.uint8(48) <= 9) | (np.diff(offsets) > 18))


@kernel("float({})", "str")
def parse_float(a: Texts) -> Outcome:
    offsets, data = a.bytes
    doubtful = _unusual(a, (data - np.uint8(48) <= 9) | (data == ord(".")))
    doubtful |= np.diff(offsets) > 40
    try:
        return _parse(a, pa.float64(), doubtful)
    except pa.ArrowInvalid:
        return _parse(a, pa.float64(), doubtful | (to_numpy(pc.count_substring(a.array, ".")) > 1))
