"""Many attempts at a regular expression at once, each with a cursor that moves through the text.

`re` first tries each repeat at its greediest, and backtracks only if that fails. So where the first
try succeeds, as it does for most patterns that parse lines, it is `re`'s own answer. So is a
failure that left nothing else to try. The other attempts are doubtful.

Arrow's `extract_regex` would be less code, but it takes over half as long again on the lines of a
web server's log, and it gives only a row's first match, so it cannot serve `findall`, `split` or
`sub`.
"""

import re
from functools import cached_property
from re import _parser
from typing import Any

import numpy as np

from nbmapreduce.compiler.ops.text.characters import WIDTHS, Characters, is_at
from nbmapreduce.compiler.ops.text.patterns import (
    ONE_CHARACTER,
    UnsupportedPattern,
    characters_of,
    parse,
    ungrouped,
)
from nbmapreduce.compiler.vectors.vector import Indexes, Mask, Texts

MOST_STEPS = 32  # wide characters that a counted repeat steps over, one at a time
BOUNDARY = _parser.AT, _parser.AT_BOUNDARY
BEGINNING = _parser.AT, _parser.AT_BEGINNING
_END = _parser.AT, _parser.AT_END
_WORD = _parser.IN, [(_parser.CATEGORY, _parser.CATEGORY_WORD)]
_FINISH: Any = _parser.SUCCESS, None  # what follows the whole pattern


class _Bits:
    """A bit for each byte, in which one 64-bit word tells where the next set one is."""

    def __init__(self, mask: Mask) -> None:
        self._bytes = np.append(np.packbits(mask, bitorder="little"), np.full(9, 255, np.uint8))
        self._words = np.ndarray((len(self._bytes) - 7,), "<u8", self._bytes, strides=(1,))

    @cached_property
    def _filled(self) -> Indexes:
        return np.flatnonzero(self._bytes != 0)

    def next(self, places: Indexes) -> Indexes:
        words = self._words[places >> 3] >> (places & 7).view(np.uint64)
        found = places + np.bitwise_count(~words & (words - np.uint64(1)))
        if len(far := np.flatnonzero(words == 0)):
            filled = self._filled[np.searchsorted(self._filled, places[far] >> 3, "right")]
            found[far] = self.next(8 * filled)
        return np.asarray(found)


class Scanner:
    """What the attempts at one pattern in the same texts share."""

    def __init__(self, pattern: re.Pattern[str], texts: Texts) -> None:
        if not len(texts.bytes[1]):
            raise UnsupportedPattern
        self.pattern, self.texts = pattern, texts
        self.items = list(parse(pattern))
        self.offsets = texts.bytes[0].astype(np.int64)
        self._bits: dict[tuple[Characters, bool], _Bits] = {}

    def members(self, item: Any) -> Characters:
        return characters_of(item, self.pattern.flags)

    def next(self, item: Any, member: bool, places: Indexes) -> Indexes:
        """The first byte from each place on whose character is, or is not, one of the item's."""
        key = self.members(item), member
        if key not in self._bits:
            mask = key[0].mask(self.texts)
            self._bits[key] = _Bits(mask if member else ~mask)
        return self._bits[key].next(places)

    def boundaries(self) -> Mask:
        r"""For each byte, whether `\b` holds before it."""
        words = self.members(_WORD).mask(self.texts)
        found = np.diff(words, prepend=False)
        starts = self.offsets[self.offsets < len(words)]
        found[starts] = words[starts]
        return found


class Attempts:
    """One from each of these places, in these rows. Raises UnsupportedPattern."""

    def __init__(self, scanner: Scanner, rows: Indexes, places: Indexes) -> None:
        self._scanner, self._texts = scanner, scanner.texts
        self._starts, self.stops = scanner.offsets[rows], scanner.offsets[rows + 1]
        self._ignores_case = scanner.pattern.flags & re.IGNORECASE
        self.place = places
        self.alive = np.ones(len(rows), bool)
        self.had_choice = np.zeros(len(rows), bool)  # `re` would try another way before giving up
        self.groups: dict[int, tuple[Indexes, Indexes, Mask | None]] = {}
        self._follow([(_parser.SUBPATTERN, (0, 0, 0, scanner.items))], None, _FINISH)

    def _sees(self, item: Any, places: Indexes) -> Mask:
        return np.asarray(
            self._scanner.members(item).at(self._texts, places) & (places < self.stops)
        )

    def _after(self, count: int) -> Indexes:
        """The place this many characters on, which may be past the end."""
        if self._texts.is_ascii:
            return np.asarray(self.place + count)
        if count > MOST_STEPS:
            raise UnsupportedPattern
        place = self.place
        for _ in range(count):
            place = place + WIDTHS.take(self._texts.bytes[1].take(place, mode="clip"))
        return np.asarray(place)

    def _advance(self, place: Indexes, passed: Mask, active: Mask | None) -> None:
        self.alive &= passed if active is None else passed | ~active
        place = np.minimum(place, self.stops)
        self.place = place if active is None else np.where(active, place, self.place)

    def _choose(self, attempts: Mask, active: Mask | None) -> None:
        self.had_choice |= _among(attempts & self.alive, active)

    def _follow(self, items: list[Any], active: Mask | None, then: Any) -> None:
        """Move the active cursors, or all, through the items. `then` is the item after them."""
        literal = ""  # neighbouring characters are compared together
        for item, following in zip(items, [*items[1:], then], strict=False):
            code, detail = item
            if code is _parser.LITERAL and detail < 128 and not self._ignores_case:
                literal += chr(detail)
                continue
            self._pass(literal, active)
            literal = ""
            if code in ONE_CHARACTER:
                self._advance(self._after(1), self._sees(item, self.place), active)
            elif item in (BEGINNING, _END):
                edge = self._starts if item == BEGINNING else self.stops
                # These may also hold at a line break.
                nearly = (self.place + 1 == edge) | bool(self._scanner.pattern.flags & re.MULTILINE)
                self._choose(nearly, active)
                self._advance(self.place, self.place == edge, active)
            elif item == BOUNDARY:
                self._advance(
                    self.place, self._sees(_WORD, self.place) != self._word_ended(), active
                )
            elif code is _parser.SUBPATTERN and not detail[1] and not detail[2]:
                start = self.place
                self._follow(list(detail[3]), active, following)
                self.groups[detail[0]] = start, self.place, active
            elif code is _parser.BRANCH:
                self._branch(list(map(list, detail[1])), active, following)
            elif code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
                self._repeat(code is _parser.MAX_REPEAT, detail, active, following)
            else:
                raise UnsupportedPattern
        self._pass(literal, active)

    def _pass(self, literal: str, active: Mask | None) -> None:
        if literal:
            end, found = self.place + len(literal), is_at(self._texts, literal.encode(), self.place)
            self._advance(end, found & (end <= self.stops), active)

    def _word_ended(self) -> Mask:
        before = self.place - 1
        for _ in range(0 if self._texts.is_ascii else 3):
            before = before - (self._texts.bytes[1].take(before, mode="clip") & 0xC0 == 0x80)
        return np.asarray(self._sees(_WORD, np.maximum(before, 0)) & (self.place > self._starts))

    def _branch(self, branches: list[list[Any]], active: Mask | None, following: Any) -> None:
        """A branch whose first character is absent cannot match, however it is tried."""
        possible = [_among(self._sees(first(branch), self.place), active) for branch in branches]
        self._choose(np.sum(possible, axis=0) > 1, None)
        taken = np.zeros(len(self.place), bool)
        for branch, here in zip(branches, possible, strict=True):
            self._follow(branch, here & ~taken, following)
            taken |= here
        self._advance(self.place, taken, active)

    def _repeat(self, greedy: bool, detail: Any, active: Mask | None, following: Any) -> None:
        least, most, inner = detail[0], detail[1], list(detail[2])
        if len(inner) == 1 and inner[0][0] in ONE_CHARACTER:
            end = np.minimum(self._scanner.next(inner[0], False, self.place), self.stops)
            if most is not _parser.MAXREPEAT:
                end = np.minimum(end, self._after(most))
            shortest = self._after(least)
            passed = end >= shortest
            if least != most and not (greedy and self._are_apart(inner[0], following)):
                self._choose(end > shortest, active)
            if not greedy:  # it stops at the first place where what follows can begin
                stop = self._scanner.next(first([following]), True, np.minimum(shortest, end))
                passed, end = passed & (stop <= end), stop
            self._advance(end, passed, active)
        elif greedy and (least, most) == (0, 1):
            entered = _among(self._sees(first(inner), self.place), active)
            self._choose(entered, None)
            self._follow(inner, entered, following)
        else:
            raise UnsupportedPattern

    def _are_apart(self, repeated: Any, following: Any) -> bool:
        """Whether what follows a repeat could not begin with a character that it gave back."""
        if following is _FINISH:
            return True
        try:
            after = first([following])
        except UnsupportedPattern:
            return False
        tables = [self._scanner.members(item).ascii_table for item in (repeated, after)]
        is_narrow = after[0] is _parser.LITERAL and after[1] < 128 and not chr(after[1]).isalpha()
        return (is_narrow or self._texts.is_ascii) and not np.logical_and(*tables).any()


def _among(attempts: Mask, active: Mask | None) -> Mask:
    return attempts if active is None else attempts & active


def first(items: list[Any]) -> Any:
    """The one-character item with which any match begins. Raises UnsupportedPattern."""
    code, detail = next(ungrouped(items), _FINISH)
    if code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and detail[0]:
        return first(list(detail[2]))
    if code is _parser.BRANCH:
        return _parser.IN, [part for branch in detail[1] for part in _in_class(first(list(branch)))]
    if code not in ONE_CHARACTER:
        raise UnsupportedPattern
    return code, detail


def _in_class(item: Any) -> list[Any]:
    """The item as it would be written between square brackets."""
    code, detail = item
    if code is _parser.LITERAL:
        return [item]
    if code is not _parser.IN or detail[0][0] is _parser.NEGATE:
        raise UnsupportedPattern
    return list(detail)
