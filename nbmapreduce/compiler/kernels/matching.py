"""The groups of a regular expression, found by moving one cursor per row through the pattern.

`re` first tries each repeat at its greediest, and backtracks only if that fails. So where the first
try succeeds, as it does for most patterns that parse lines, it is `re`'s own answer. The other rows
are left to `re`.
"""

import functools
import re
from re import _parser
from typing import Any

import numpy as np

from nbmapreduce.compiler.kernels.characters import Characters, non_ascii, spans
from nbmapreduce.compiler.kernels.containers import with_default
from nbmapreduce.compiler.kernels.patterns import ONE_CHARACTER, Differs, characters_of, parse
from nbmapreduce.compiler.kernels.table import FORMS, Outcome, kernel
from nbmapreduce.compiler.nested import Records
from nbmapreduce.compiler.vectors import Constant, Indexes, Mask, Texts, Vector


class Matches(Vector):
    """Match objects, as the text of each group. Group 0 is the whole match."""

    stays_apart = True

    def __init__(self, pattern: re.Pattern[str], method: str, lines: Vector, groups: list[Vector]):
        self.pattern, self.groups, self.size = pattern, groups, lines.size
        self._method, self._lines = method, lines

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([re.Match])

    def objects(self) -> list[Any]:
        return list(map(getattr(self.pattern, self._method), self._lines.objects()))

    def gather(self, rows: Indexes) -> Vector:
        groups = [group.take(rows) for group in self.groups]
        return Matches(self.pattern, self._method, self._lines.take(rows), groups)


FORMS["matches"] = Matches


class _Cursor:
    def __init__(self, pattern: re.Pattern[str], texts: Texts) -> None:
        self._pattern, self._texts = pattern, texts
        offsets = texts.bytes[0].astype(np.int64)
        self.starts, self.stops = offsets[:-1], offsets[1:]
        self.place = self.starts
        self.lost = np.zeros(texts.size, bool)  # the first try failed
        self.groups: dict[int, tuple[Indexes, Indexes, Mask]] = {}
        self._run_lasts: dict[tuple[Characters, bool], Indexes] = {}

    def members(self, item: Any) -> Characters:
        return characters_of(item, self._pattern.flags)

    def sees(self, members: Characters) -> Mask:
        here = self._texts.bytes[1].take(self.place, mode="clip")
        return np.asarray(members.ascii_table.take(here) & (self.place < self.stops))

    def run_end(self, members: Characters, inside: bool) -> Indexes:
        """Where the run of members, or of others, that begins at the cursor ends."""
        if (members, inside) not in self._run_lasts:
            mask = members.ascii_mask(self._texts.bytes[1])
            lasts = np.ones(len(mask), bool)
            (np.greater if inside else np.less)(mask[:-1], mask[1:], out=lasts[:-1])
            self._run_lasts[members, inside] = np.flatnonzero(lasts)
        lasts = self._run_lasts[members, inside]
        end = lasts.take(np.searchsorted(lasts, self.place), mode="clip") + 1
        return np.where(self.sees(members) == inside, np.minimum(end, self.stops), self.place)

    def advance(self, place: Indexes, passed: Mask, active: Mask) -> None:
        self.lost |= active & ~passed
        self.place = np.where(active & passed, place, self.place)

    def follow(self, items: list[Any], active: Mask, then: Any = None) -> None:
        """Move the active rows through the items. `then` is the item that comes after them."""
        for item, following in zip(items, [*items[1:], then], strict=False):
            code, detail = item
            if code in ONE_CHARACTER:
                self.advance(self.place + 1, self.sees(self.members(item)), active)
            elif code is _parser.AT and detail in (_parser.AT_BEGINNING, _parser.AT_END):
                edge = self.starts if detail is _parser.AT_BEGINNING else self.stops
                self.advance(self.place, self.place == edge, active)
            elif code is _parser.SUBPATTERN and not detail[1] and not detail[2]:
                start = self.place
                self.follow(list(detail[3]), active, following)
                self.groups[detail[0]] = start, self.place, active
            elif code is _parser.BRANCH:
                # A branch whose first character is absent cannot match, however it is tried.
                waiting = active
                for branch in detail[1]:
                    chosen = waiting & self.sees(self.members(_first(list(branch))))
                    waiting = waiting & ~chosen
                    self.follow(list(branch), chosen)
                self.lost |= waiting
            elif code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
                self._repeat(code is _parser.MAX_REPEAT, detail, active, following)
            else:
                raise Differs

    def _repeat(self, greedy: bool, detail: Any, active: Mask, following: Any) -> None:
        least, most, inner = detail[0], int(detail[1]), list(detail[2])
        if len(inner) == 1 and inner[0][0] in ONE_CHARACTER:
            start = self.place
            end = np.minimum(self.run_end(self.members(inner[0]), True), start + most)
            passed = end >= start + least
            if not greedy:  # it stops at the first place where what follows can begin
                self.place = np.minimum(start + least, self.stops)
                stop = self.run_end(self.members(_first([following] if following else [])), False)
                self.place, passed, end = start, passed & (stop <= end), stop
            self.advance(end, passed, active)
        elif greedy and (least, most) == (0, 1):
            self.follow(inner, active & self.sees(self.members(_first(inner))))
        else:
            raise Differs


def _first(items: list[Any]) -> Any:
    """The one-character item that any match of the items must begin with."""
    if not items:
        raise Differs
    code, detail = items[0]
    if code in ONE_CHARACTER:
        return items[0]
    if code is _parser.SUBPATTERN and not detail[1] and not detail[2]:
        return _first(list(detail[3]))
    if code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and detail[0]:
        return _first(list(detail[2]))
    raise Differs


def _match(method: str, pattern: re.Pattern[str], texts: Texts) -> Outcome:
    data, everyone = texts.bytes[1], np.ones(texts.size, bool)
    if not len(data):
        return None
    cursor, absent = _Cursor(pattern, texts), ~everyone
    try:
        items = list(parse(pattern))
        if method == "search" and items[:1] != [(_parser.AT, _parser.AT_BEGINNING)]:
            cursor.place = cursor.run_end(cursor.members(_first(items)), False)
            absent = cursor.place == cursor.stops
        cursor.follow([(_parser.SUBPATTERN, (0, 0, 0, items))], everyone)
    except Differs:
        return None
    doubtful = (cursor.lost & ~absent) | (method == "fullmatch") & (cursor.place != cursor.stops)
    if (wide := non_ascii(texts)) is not None:
        doubtful |= wide
    groups = []
    for number in range(pattern.groups + 1):
        start, end, entered = cursor.groups[number]
        bounds = (np.where(doubtful, cursor.starts, bound) for bound in (start, end))
        groups.append(_or_none(spans(data, *bounds), ~entered))
    return _or_none(Matches(pattern, method, texts, groups), absent), doubtful


def _or_none(values: Vector, missing: Mask) -> Vector:
    return with_default(values, missing, Constant(None, values.size)) if missing.any() else values


for _method in "search", "match", "fullmatch":
    kernel(f"{{}}.{_method}({{}})", "=pattern, str")(functools.partial(_match, _method))


@kernel("{}.group()", "matches")
@kernel("{}.group({})", "matches, =int", "matches, =str")
@kernel("{}[{}]", "matches, =int", "matches, =str")
def group(a: Matches, name: int | str = 0) -> Outcome:
    number = a.pattern.groupindex.get(name, -1) if isinstance(name, str) else name
    return a.groups[number] if 0 <= number < len(a.groups) else None


@kernel("{}.groups()", "matches")
def groups(a: Matches) -> Outcome:
    return Records(a.groups[1:], None, a.size)


@kernel("{}.groupdict()", "matches")
def named_groups(a: Matches) -> Outcome:
    numbers = a.pattern.groupindex
    return Records([a.groups[number] for number in numbers.values()], tuple(numbers), a.size)


@kernel("bool({})", "matches")
def is_found(a: Matches) -> Outcome:
    return Constant(True, a.size)


@kernel("{} is None", "matches")
def is_none(a: Matches) -> Outcome:
    return Constant(False, a.size)
