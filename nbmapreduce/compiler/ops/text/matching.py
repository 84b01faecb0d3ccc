"""The matches and groups of a regular expression, from the attempts that regex_engine.py makes.

The ops of patterns.py, which are quicker where they apply, are tried before these.
"""

import dataclasses
import functools
import re
from itertools import takewhile
from re import _parser
from typing import Any

import numpy as np

from nbmapreduce.compiler.ops.containers import with_default
from nbmapreduce.compiler.ops.table import FORMS, Outcome, op
from nbmapreduce.compiler.ops.text.characters import is_at, occurrences
from nbmapreduce.compiler.ops.text.methods import join_items
from nbmapreduce.compiler.ops.text.patterns import UnsupportedPattern, ungrouped
from nbmapreduce.compiler.ops.text.regex_engine import BEGINNING, BOUNDARY, Attempts, Scanner, first
from nbmapreduce.compiler.ops.text.splitting import between, run_bounds
from nbmapreduce.compiler.vectors.nested import Lists, Mixed, Records, ranges
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Numbers, Texts, Vector

_FEW = 16  # if one row in this many needs a second attempt at a search, `re` makes it
# With more attempts times items than these allow, `re` is the quicker.
_STEPS_FOR_A_BYTE, _STEPS_FOR_A_ROW = 1, 50


@dataclasses.dataclass(eq=False)
class Matches(Vector):
    """Match objects, as the text of each group. Group 0 is the whole match."""

    pattern: re.Pattern[str]
    method: str
    lines: Vector
    groups: list[Vector]
    turns: Indexes | None = None  # for `finditer`: which of its line's matches each one is

    def __post_init__(self) -> None:
        self.size, self.stays_apart = self.lines.size, True

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([re.Match])

    def objects(self) -> list[Any]:
        method, lines = getattr(self.pattern, self.method), self.lines.objects()
        if self.turns is None:
            return list(map(method, lines))
        found = {line: list(method(line)) for line in set(lines)}
        return [found[line][turn] for line, turn in zip(lines, self.turns.tolist(), strict=True)]

    def gather(self, rows: Indexes) -> Vector:
        groups = [group.take(rows) for group in self.groups]
        turns = None if self.turns is None else self.turns[rows]
        return Matches(self.pattern, self.method, self.lines.take(rows), groups, turns)


FORMS["matches"] = Matches


def _candidates(scanner: Scanner) -> tuple[Indexes, Indexes, Mask | None]:
    """The rows and places where a match may begin, in order.

    For a pattern that opens with a run, such as `[0-9]+`, only the start of each run is tried. The
    mask is then that of the run's characters.
    """
    texts, items = scanner.texts, list(ungrouped(scanner.items))
    data, bounded = texts.bytes[1], items[:1] == [BOUNDARY]
    item = first(items[bounded:])
    mask, run = scanner.members(item).mask(texts), None
    match items[0]:
        case _parser.MAX_REPEAT, (_, _parser.MAXREPEAT, inner) if list(inner) == [item]:
            places, run = run_bounds(texts, mask)[0], mask
        case _:
            if bounded:
                mask &= scanner.boundaries()
            elif not texts.is_ascii:
                mask &= data & 0xC0 != 0x80
            places = np.flatnonzero(mask)
    if len(prefix := _prefix(scanner)) > 1:
        places = places[is_at(texts, prefix, places)]
    if len(places) * len(items) > _STEPS_FOR_A_BYTE * len(data) + _STEPS_FOR_A_ROW * texts.size:
        raise UnsupportedPattern
    counts = np.diff(np.searchsorted(places, scanner.offsets))
    return np.repeat(np.arange(texts.size), counts), places, run


def _prefix(scanner: Scanner) -> bytes:
    """The ASCII text with which any match begins."""
    items = () if scanner.pattern.flags & re.IGNORECASE else ungrouped(scanner.items)
    literals = takewhile(lambda item: item[0] is _parser.LITERAL and item[1] < 128, items)
    return bytes(code for _, code in literals)


def _first_matches(method: str, scanner: Scanner) -> tuple[Attempts, Mask]:
    """For each row its deciding attempt, and whether that is in doubt."""
    rows, starts = np.arange(scanner.texts.size), scanner.offsets[:-1]
    items = scanner.items
    if method != "search" or items[:1] == [BEGINNING]:
        attempts = Attempts(scanner, rows, starts)
        if method == "fullmatch":
            attempts.alive &= attempts.place == attempts.stops
        return attempts, attempts.had_choice & ~attempts.alive
    stops = scanner.offsets[1:]
    if prefix := _prefix(scanner):
        found = np.append(occurrences(scanner.texts, prefix), stops[[-1, -1]])
        firsts = np.searchsorted(found, starts)
        attempts = Attempts(scanner, rows, np.minimum(found[firsts], stops))
        doubtful = ~attempts.alive & (attempts.had_choice | (found[firsts + 1] < stops))
    else:
        item = first(items[items[:1] == [BOUNDARY] :])
        places = np.minimum(scanner.next(item, True, starts), stops)
        attempts = Attempts(scanner, rows, places)
        doubtful = ~attempts.alive & (places < stops)
    if np.count_nonzero(doubtful) * _FEW <= len(rows):
        return attempts, doubtful
    within, places, _ = _candidates(scanner)
    every = Attempts(scanner, within, places)
    deciding = np.flatnonzero(every.alive | every.had_choice)
    deciding = deciding[np.diff(within[deciding], prepend=-1) != 0]
    chosen = stops.copy()
    chosen[within[deciding]] = places[deciding]
    attempts = Attempts(scanner, rows, chosen)
    return attempts, ~attempts.alive & (chosen < stops)


def _groups(
    attempts: Attempts, found: Indexes, texts: Texts, optional: bool = True
) -> list[Vector]:
    """A group that took no part is None if they are `optional`, and else empty."""
    groups = []
    for _, (start, end, entered) in sorted(attempts.groups.items()):
        group: Vector = Spans(texts, start[found], end[found])
        if entered is not None and optional:
            group = with_default(group, ~entered[found], Constant(None, len(found)))
        groups.append(group)
    return groups


def _match(method: str, pattern: re.Pattern[str], texts: Texts) -> Outcome:
    try:
        attempts, doubtful = _first_matches(method, Scanner(pattern, texts))
    except UnsupportedPattern:
        return None
    found = np.flatnonzero(attempts.alive)
    matches = Matches(pattern, method, texts.take(found), _groups(attempts, found, texts))
    if len(found) == texts.size:
        return matches
    parts = [matches, Constant(None, texts.size)]
    positions = np.maximum(np.cumsum(attempts.alive) - 1, 0)
    return Mixed(parts, (~attempts.alive).view(np.int8), positions), doubtful


@dataclasses.dataclass
class _Found:
    """Every match, but for those in doubtful rows."""

    attempts: Attempts
    chosen: Indexes
    rows: Indexes
    doubtful: Mask

    def counts(self) -> Indexes:
        return np.bincount(self.rows, minlength=len(self.doubtful))


def _find(pattern: re.Pattern[str], texts: Texts) -> _Found | None:
    try:
        scanner = Scanner(pattern, texts)
        rows, places, run = _candidates(scanner)
        attempts = Attempts(scanner, rows, places)
    except UnsupportedPattern:
        return None
    # A match that begins after all earlier ones have ended is found, and hides what is inside it.
    kept = attempts.alive & (places >= _farthest_before(attempts.place, attempts.alive))
    hidden = places < _farthest_before(attempts.place, kept)
    unsure = (attempts.alive | attempts.had_choice) & ~kept & ~hidden
    if run is not None:  # `re` would go on from the middle of a run
        inside = run.take(attempts.place, mode="clip") & run.take(attempts.place - 1)
        unsure |= kept & inside & (attempts.place < attempts.stops)
    doubtful = np.bincount(rows[unsure], minlength=texts.size) > 0
    chosen = np.flatnonzero(kept & ~doubtful[rows])
    return _Found(attempts, chosen, rows[chosen], doubtful)


def _farthest_before(ends: Indexes, counted: Mask) -> Indexes:
    return np.maximum.accumulate(np.append(0, ends * counted))[:-1]


@op("{}.findall({})", "=pattern, str")
def find_all(pattern: re.Pattern[str], texts: Texts) -> Outcome:
    if (found := _find(pattern, texts)) is None:
        return None
    groups = _groups(found.attempts, found.chosen, texts, optional=False)
    items = groups[-1] if len(groups) <= 2 else Records(groups[1:], None, len(found.rows))
    return Lists.of(found.counts(), items), found.doubtful


@op("list({}.finditer({}))", "=pattern, str")
def find_each(pattern: re.Pattern[str], texts: Texts) -> Outcome:
    if (found := _find(pattern, texts)) is None:
        return None
    counts, groups = found.counts(), _groups(found.attempts, found.chosen, texts)
    turns = ranges(np.zeros_like(counts), counts)
    matches = Matches(pattern, "finditer", texts.take(found.rows), groups, turns)
    return Lists.of(counts, matches), found.doubtful


def _pieces(pattern: re.Pattern[str], texts: Texts) -> tuple[Lists, Mask] | None:
    if (found := _find(pattern, texts)) is None:
        return None
    starts, ends, _ = found.attempts.groups[0]
    return between(texts, starts[found.chosen], ends[found.chosen]), found.doubtful


@op("{}.split({})", "=pattern, str")
def split(pattern: re.Pattern[str], texts: Texts) -> Outcome:
    return None if pattern.groups else _pieces(pattern, texts)


@op("{}.sub({}, {})", "=pattern, =str, str")
def substitute(pattern: re.Pattern[str], new: str, texts: Texts) -> Outcome:
    if "\\" in new or (found := _pieces(pattern, texts)) is None:
        return None
    joined = join_items(new, found[0])
    return joined and (joined, found[1])


def _is_found(method: str, pattern: re.Pattern[str], texts: Texts) -> Outcome:
    """For the text that RE2 is not given."""
    try:
        attempts, doubtful = _first_matches(method, Scanner(pattern, texts))
    except UnsupportedPattern:
        return None
    return Numbers(attempts.alive), doubtful


for _method in "search", "match", "fullmatch":
    op(f"{{}}.{_method}({{}})", "=pattern, str")(functools.partial(_match, _method))
    op(f"bool({{}}.{_method}({{}}))", "=pattern, str")(functools.partial(_is_found, _method))


@op("{}.group()", "matches")
@op("{}.group({})", "matches, =int", "matches, =str")
@op("{}[{}]", "matches, =int", "matches, =str")
def group(a: Matches, name: int | str = 0) -> Outcome:
    number = a.pattern.groupindex.get(name, -1) if isinstance(name, str) else name
    return a.groups[number] if 0 <= number < len(a.groups) else None


@op("{}.groups()", "matches")
def groups(a: Matches) -> Outcome:
    return Records(a.groups[1:], None, a.size)


@op("{}.groupdict()", "matches")
def named_groups(a: Matches) -> Outcome:
    numbers = a.pattern.groupindex
    return Records([a.groups[number] for number in numbers.values()], tuple(numbers), a.size)


@op("bool({})", "matches")
def is_found(a: Matches) -> Outcome:
    return Constant(True, a.size)


@op("{} is None", "matches")
def is_none(a: Matches) -> Outcome:
    return Constant(False, a.size)
