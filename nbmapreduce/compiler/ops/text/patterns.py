"""Regular expressions.

Whether a pattern matches does not depend on how an engine searches, so RE2 can answer that for the
constructs that both have. What each one-character item matches is asked of `re` itself. Groups are
in matching.py.
"""

import functools
import re
from collections.abc import Iterator
from itertools import groupby
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import Characters, non_ascii, rows_with, without
from nbmapreduce.compiler.ops.text.splitting import between, run_bounds, runs
from nbmapreduce.compiler.vectors.vector import Indexes, Numbers, Texts
from nbmapreduce.records.codec import to_numpy

ONE_CHARACTER = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)
_ANCHORS = {
    _parser.AT_BEGINNING: r"\A",
    _parser.AT_BEGINNING_STRING: r"\A",
    _parser.AT_END: r"\z",
    _parser.AT_END_STRING: r"\z",
    _parser.AT_BOUNDARY: r"\b",
}
_SURROUNDINGS = {"search": "{}", "match": r"\A(?:{})", "fullmatch": r"\A(?:{})\z"}


class UnsupportedPattern(Exception):
    """The pattern has a construct that is left to `re`."""


@functools.lru_cache(maxsize=256)
def parse(pattern: re.Pattern[Any]) -> Any:
    if type(pattern.pattern) is not str:
        raise UnsupportedPattern
    return _parser.parse(pattern.pattern, pattern.flags)


def characters_of(item: Any, flags: int) -> Characters:
    """What one of the parser's one-character items matches."""
    code, detail = item
    return _characters(code, tuple(detail) if code is _parser.IN else detail, flags)


@functools.lru_cache(maxsize=256)
def _characters(code: Any, detail: Any, flags: int) -> Characters:
    state = _parser.State()
    state.flags = flags
    item = code, list(detail) if code is _parser.IN else detail
    return Characters(_compiler.compile(_parser.SubPattern(state, [item])).fullmatch)


def _translate(parsed: Any) -> str:
    pieces = []
    for code, detail in parsed:
        if code in ONE_CHARACTER:
            pieces.append(characters_of((code, detail), parsed.state.flags).re2())
        elif code is _parser.AT and detail in _ANCHORS:
            pieces.append(_ANCHORS[detail])
        elif code is _parser.BRANCH:
            pieces.append(f"(?:{'|'.join(map(_translate, detail[1]))})")
        elif code is _parser.SUBPATTERN and not detail[1] and not detail[2]:
            pieces.append(f"(?:{_translate(detail[3])})")
        elif code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and detail[2].getwidth()[0]:
            most: Any = "" if detail[1] == _parser.MAXREPEAT else detail[1]
            if max(detail[0], most or 0) > 1000:
                raise UnsupportedPattern
            pieces.append(f"(?:{_translate(detail[2])}){{{detail[0]},{most}}}")
        else:
            raise UnsupportedPattern
    return "".join(pieces)


@functools.lru_cache(maxsize=256)
def _re2(pattern: re.Pattern[Any], method: str) -> str | None:
    """A pattern that matches the same ASCII text without line breaks."""
    try:
        translated = _SURROUNDINGS[method].format(_translate(parse(pattern)))
        pc.match_substring_regex(pa.array([b""], pa.binary()), translated)
    except (UnsupportedPattern, pa.ArrowInvalid):
        return None
    return translated


def ungrouped(parsed: Any) -> Iterator[Any]:
    for code, detail in parsed:
        if code is _parser.SUBPATTERN and not detail[1] and not detail[2]:
            yield from ungrouped(detail[3])
        else:
            yield code, detail


@functools.lru_cache(maxsize=256)
def _landmarks(pattern: re.Pattern[Any]) -> list[tuple[int, int]]:
    """Up to three bytes that every match in ASCII text has, with their distance from the first."""
    best: list[tuple[int, int]] = []
    for fixed, items in groupby(ungrouped(parse(pattern)), lambda item: item[0] in ONE_CHARACTER):
        if fixed:
            codes = (characters_of(item, pattern.flags).only_ascii for item in items)
            marks = [(place, code) for place, code in enumerate(codes) if code is not None]
            best = max(best, marks, key=len)
    if len(best) > 3:
        best = [best[0], best[len(best) // 2], best[-1]]
    return [(place - best[0][0], code) for place, code in best]


def _candidates(pattern: re.Pattern[Any], texts: Texts) -> Indexes | None:
    """The only ASCII rows that can match, if they are few. This scan is far quicker than RE2's."""
    if not (marks := _landmarks(pattern)):
        return None
    offsets, data = texts.bytes
    count = max(len(data) - marks[-1][0], 0)
    places = data[:count] == marks[0][1]
    for distance, code in marks[1:]:
        places &= data[distance : distance + count] == code
    if 4 * np.count_nonzero(places) > texts.size:
        return None
    return np.unique(np.searchsorted(offsets, np.flatnonzero(places), "right") - 1)


def _matches(method: str, pattern: re.Pattern[Any], texts: Texts) -> Outcome:
    if (translated := _re2(pattern, method)) is None:
        return None
    found, doubtful = np.zeros((2, texts.size), bool)
    if (wide := non_ascii(texts)) is not None:
        doubtful |= wide
    rows = _candidates(pattern, texts)
    some, where = (texts, slice(None)) if rows is None else (Texts(texts.array.take(rows)), rows)
    doubtful[where] |= rows_with(some, some.bytes[1] == ord("\n"))
    if 2 * np.count_nonzero(doubtful) > texts.size:
        return None
    found[where] = to_numpy(pc.match_substring_regex(some.array.view(pa.binary()), translated))
    return Numbers(found), doubtful


for _method in _SURROUNDINGS:
    op(f"bool({{}}.{_method}({{}}))", "=pattern, str")(functools.partial(_matches, _method))


@functools.lru_cache(maxsize=64)
def _one_class(pattern: re.Pattern[Any]) -> tuple[Characters, bool] | None:
    r"""For a pattern like `[a-z]`, `\w+` or `\b\w+\b`: its characters, and whether it repeats."""
    try:
        parsed = parse(pattern)
    except UnsupportedPattern:
        return None
    items = [*parsed][1:-1] if pattern.pattern == r"\b\w+\b" else [*parsed]
    match items:
        case [(code, _) as item] if code in ONE_CHARACTER:
            return characters_of(item, pattern.flags), False
        case [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, inner))] if len(inner) == 1:
            if inner[0][0] in ONE_CHARACTER:
                return characters_of(inner[0], pattern.flags), True
    return None


@op("{}.findall({})", "=pattern, str")
def find_all(pattern: re.Pattern[Any], texts: Texts) -> Outcome:
    found = _one_class(pattern)
    return runs(texts, found[0].mask(texts)) if found and found[1] else None


@op("{}.split({})", "=pattern, str")
def split(pattern: re.Pattern[Any], texts: Texts) -> Outcome:
    if (found := _one_class(pattern)) is None:
        return None
    mask = found[0].mask(texts)
    if found[1]:
        return between(texts, *run_bounds(texts, mask))
    places = np.flatnonzero(mask)
    return between(texts, places, places + 1) if texts.is_ascii else None


@op("{}.sub({}, {})", "=pattern, =str, str")
def substitute(pattern: re.Pattern[Any], new: str, texts: Texts) -> Outcome:
    if (found := _one_class(pattern)) is None or len(new.encode()) > 1 or new == "\\":
        return None
    data = texts.bytes[1]
    dropped = found[0].mask(texts)
    if new:
        firsts = run_bounds(texts, dropped)[0] if found[1] else dropped & (data & 0xC0 != 0x80)
        data = data.copy()
        data[firsts], dropped[firsts] = ord(new), False
    return without(texts, data, dropped)
