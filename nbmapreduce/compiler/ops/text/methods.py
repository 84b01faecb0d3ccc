"""Strings. UTF-8 orders and matches as code points do, so most need no guard."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.numbers import COMPARISONS
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import (
    NEVER_IN_UTF8,
    Characters,
    PairTable,
    is_at,
    non_ascii,
    occurrences,
    rows_with,
    without,
)
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.convert import merge, typed
from nbmapreduce.compiler.vectors.letters import ASCII, Letters
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.spans import SHORT, Spans
from nbmapreduce.compiler.vectors.vector import (
    MAX_TEXT,
    Constant,
    Mask,
    Numbers,
    Texts,
    Vector,
    where,
)
from nbmapreduce.records.codec import text_offsets, text_scalar, to_numpy

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def _operand(vector: Vector) -> Any:
    return text_scalar(vector.value) if isinstance(vector, Constant) else vector.arrow()


def compare(symbol: str, a: Spans, b: Spans | str) -> Numbers:
    """By their heads, and those that begin alike by what follows."""
    if b == "":
        return Numbers(COMPARISONS[symbol](a.ends, a.starts))
    other = Spans.of(Constant(b, 1)) if isinstance(b, str) else b
    assert other is not None
    return Numbers(_compare_bytes(symbol, a, other))


def _compare_bytes(symbol: str, a: Spans, b: Spans) -> Mask:
    """`b` may have one row for all."""
    found: Mask = COMPARISONS[symbol](a.heads, b.heads)
    if not len(rows := where((a.heads == b.heads) & (a.lengths > SHORT))):
        return found
    a, b = (v if v.size in (1, len(rows)) else v.gather(rows) for v in (a, b))
    if a.lengths.max() <= 4 * SHORT:
        rests = (Spans(v.source, v.starts + SHORT, v.ends) for v in (a, b))
        found[rows] = _compare_bytes(symbol, *rests)
    else:
        right = b.arrow()[0] if b.size == 1 else b.arrow()
        found[rows] = to_numpy(pc.call_function(_ARROW_NAMES[symbol], [a.arrow(), right]))
    return found


def _compare_letters(symbol: str, a: Letters, b: Letters) -> Outcome:
    if a.base is b.base is ASCII:
        return Numbers(COMPARISONS[symbol](a.rows, b.rows))
    one, other = Spans.of(a.base), Spans.of(b.base)
    if not (one and other) or max(one.lengths.max(), other.lengths.max()) > SHORT:
        return None
    return Numbers(COMPARISONS[symbol](one.heads.take(a.rows), other.heads.take(b.rows)))


def _extreme(symbol: str, a: Spans, b: Spans) -> Outcome:
    is_second = _compare_bytes(symbol, a, b)
    sides = (where(~is_second), a), (where(is_second), b)
    return merge([(rows, side.gather(rows)) for rows, side in sides], a.size)


op("min({}, {})", "spans, spans")(partial(_extreme, ">"))
op("max({}, {})", "spans, spans")(partial(_extreme, "<"))


_ARROW_NAMES = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal"}
_ARROW_NAMES |= {">": "greater", ">=": "greater_equal"}
for _symbol in COMPARISONS:
    op(f"{{}} {_symbol} {{}}", "letters, letters")(partial(_compare_letters, _symbol))
    op(f"{{}} {_symbol} {{}}", "spans, =str", "spans, spans")(partial(compare, _symbol))


@op("{} + {}", "str, =str", "=str, str", "str, str")
def concatenate(*parts: Texts | str) -> Outcome:
    size = max(part.size for part in parts if isinstance(part, Texts))
    fields = [Constant(part, size) if isinstance(part, str) else part for part in parts]
    return join_fields("", Records(fields, None, size))


@op("{}.join({})", "=str, tuple")
def join_fields(separator: str, parts: Records) -> Outcome:
    fields = [typed(field) for field in parts.fields]
    if any(field.kind is not str for field in fields) or all(map(_is_constant, fields)):
        return None
    fixed = [separator, *(field.value for field in fields if isinstance(field, Constant))]
    if sum(map(len, fixed)) * parts.size > MAX_TEXT:
        raise TooLarge
    return Texts(pc.binary_join_element_wise(*map(_operand, fields), text_scalar(separator)))


def _is_constant(vector: Vector) -> bool:
    return isinstance(vector, Constant)


@op("{}.join({})", "=str, list")
def join_items(separator: str, parts: Lists) -> Texts | None:
    if not separator and isinstance(items := typed(parts.flat), Texts):
        return Texts.of(items.bytes[0].take(np.append(0, np.cumsum(parts.lengths))), items.bytes[1])
    if typed(parts.flat).kind is not str or (array := parts.arrow()) is None:
        return None
    if len(separator) * parts.flat.size > MAX_TEXT:
        raise TooLarge
    return Texts(pc.binary_join(array, text_scalar(separator)))


class _Case:
    """`lower`, `upper` or `casefold`, which change text a character at a time."""

    def __init__(self, method: Callable[[str], str], ascii_function: str) -> None:
        self._method, self._ascii_function = method, ascii_function
        self._changed = Characters(lambda character: method(character) != character)

    @cached_property
    def _flips(self) -> PairTable:
        return PairTable(self._flipped_bits)

    def _flipped_bits(self, character: str) -> bytes:
        old, new = character.encode(), self._method(character).encode()
        # A capital sigma's lower case depends on its place in the word.
        if len(old) != len(new) or (self._method, character) == (str.lower, "Σ"):
            new = bytes([NEVER_IN_UTF8]) * len(old)
        return bytes(map(operator.xor, old, new))

    def __call__(self, a: Texts) -> Outcome:
        if a.is_ascii:
            return Texts(pc.call_function(self._ascii_function, [a.array]))
        offsets, data = a.bytes
        changed = data ^ self._flips.look_up(data)
        doubtful = changed == NEVER_IN_UTF8
        np.copyto(changed, data, where=doubtful)
        long = np.flatnonzero(data >= 0xE0)
        doubtful[long] = self._changed.at(a, long)
        return Texts.of(offsets, changed), rows_with(a, doubtful)


op("{}.lower()", "str")(_Case(str.lower, "ascii_lower"))
op("{}.upper()", "str")(_Case(str.upper, "ascii_upper"))
op("{}.casefold()", "str")(_Case(str.casefold, "ascii_lower"))


def _ascii_only(name: str, a: Texts) -> Outcome:
    return Texts(pc.call_function(name, [a.array])), non_ascii(a)


for _name in "title", "capitalize":
    op(f"{{}}.{_name}()", "str")(partial(_ascii_only, f"ascii_{_name}"))


def _all_are(others: Characters, a: Texts) -> Outcome:
    return Numbers((np.diff(a.bytes[0]) > 0) & ~others.in_rows(a))


def _fails(method: str, character: str) -> bool:
    return not getattr(character, method)()


for _name in "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace":
    op(f"{{}}.{_name}()", "str")(partial(_all_are, Characters(partial(_fails, _name))))


def _is_cased(name: str, a: Texts) -> Outcome:
    return Numbers(to_numpy(pc.call_function(name, [a.array]))), non_ascii(a)


for _name in "lower", "upper", "title":
    op(f"{{}}.is{_name}()", "str")(partial(_is_cased, f"ascii_is_{_name}"))


def _strip(side: str, a: Spans, characters: str = _WHITESPACE) -> Outcome:
    """Most texts have nothing to lose, which their first and last bytes show."""
    if not len(a.data):
        return a
    at_edge = np.zeros(256, bool)
    at_edge[list(characters.encode())] = True
    suspect = np.zeros(a.size, bool)
    for edges in {"l": [a.starts], "r": [a.ends - 1], "": [a.starts, a.ends - 1]}[side]:
        suspect |= at_edge.take(a.data.take(edges, mode="clip"))
    if not len(rows := where(suspect)):
        return a
    if 4 * len(rows) > a.size:
        return Texts(_trimmed(side, a, characters))
    some, starts, ends = a.gather(rows), a.starts.copy(), a.ends.copy()
    if side != "l":
        ends[rows] = some.starts + np.diff(text_offsets(_trimmed("r", some, characters)))
        some = Spans(a.source, some.starts, ends[rows])
    if side != "r":
        starts[rows] = some.ends - np.diff(text_offsets(_trimmed("l", some, characters)))
    return Spans(a.source, starts, ends)


def _trimmed(side: str, a: Spans, characters: str) -> Any:
    if a.source.is_ascii or characters.isascii():
        ascii_ones = characters.encode("ascii", "ignore").decode()
        return getattr(pc, f"ascii_{side}trim")(a.arrow(), ascii_ones)
    return getattr(pc, f"utf8_{side}trim")(a.arrow(), characters)


for _side in "", "l", "r":
    op(f"{{}}.{_side}strip()", "spans")(partial(_strip, _side))
    op(f"{{}}.{_side}strip({{}})", "spans, =str")(partial(_strip, _side))


def _has_affix(at_end: bool, a: Spans, affixes: str | Sequence[Any]) -> Outcome:
    found = np.zeros(a.size, bool)
    for affix in [affixes] if isinstance(affixes, str) else affixes:
        if Constant(affix, 1).kind is not str:
            return None
        size = len(needle := affix.encode())
        if not size or not len(a.data):
            found |= not size
            continue
        places = a.ends - size if at_end else a.starts
        rows = where(a.data.take(places, mode="clip") == needle[0])
        rows = rows[a.ends[rows] - a.starts[rows] >= size]
        found[rows[is_at(a.source, needle, places[rows])]] = True
    return Numbers(found)


op("{}.startswith({})", "spans, =str", "spans, =tuple")(partial(_has_affix, False))
op("{}.endswith({})", "spans, =str", "spans, =tuple")(partial(_has_affix, True))


@op("{} in {}", "=str, str")
def contains(part: str, a: Texts) -> Outcome:
    if not (needle := part.encode()):
        return Constant(True, a.size)
    if len(needle) == 1:
        return Numbers(rows_with(a, a.bytes[1] == needle[0]))
    places, offsets = occurrences(a, needle), a.bytes[0]
    rows = np.searchsorted(offsets, places, "right") - 1
    found = np.zeros(a.size, bool)
    found[rows[places + len(needle) <= offsets[rows + 1]]] = True
    return Numbers(found)


@op("{}.count({})", "str, =str")
def count(a: Texts, part: str) -> Outcome:
    if len(part) == 1:  # which can neither overlap itself nor span two rows
        return Numbers(np.diff(occurrences(a, part.encode()).searchsorted(a.bytes[0])))
    return Numbers(to_numpy(pc.count_substring(a.array, part)).astype(np.int64)) if part else None


@op("{}.replace({}, {})", "str, =str, =str")
def replace(a: Texts, old: str, new: str) -> Outcome:
    return Texts(pc.replace_substring(a.array, old, new)) if old else None


@op("{}.translate({})", "str, =dict")
def translate(a: Texts, table: dict[Any, Any]) -> Outcome:
    """For tables that replace or delete ASCII characters, which are one byte in any text."""
    replacements = np.arange(256).astype(np.uint8)
    for old, new in table.items():
        if not all(
            type(code) is int and 0 <= code < 128 for code in (old, 0 if new is None else new)
        ):
            return None
        replacements[old] = NEVER_IN_UTF8 if new is None else new
    data = np.frombuffer(a.bytes[1].tobytes().translate(replacements.tobytes()), np.uint8)
    return without(a, data, data == NEVER_IN_UTF8)
