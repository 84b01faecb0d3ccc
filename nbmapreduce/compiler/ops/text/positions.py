"""Text by position. These cost the same however long the text, so a loop can use them each turn."""

from typing import Any

import numpy as np

from nbmapreduce.compiler.ops.containers import slice_bounds
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import code_points, occurrences
from nbmapreduce.compiler.ops.text.methods import compare
from nbmapreduce.compiler.vectors.convert import as_lists
from nbmapreduce.compiler.vectors.letters import ASCII, Letters, letters_of
from nbmapreduce.compiler.vectors.nested import Lists, ranges
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Numbers, Texts, Vector

WORD = 16  # bytes


def _between(a: Spans, first: Indexes, stop: Indexes) -> Spans:
    if a.source.is_ascii:
        return Spans(a.source, first, stop)
    places = a.source.characters[0]
    return Spans(a.source, places.take(first), places.take(stop))


@op("len({})", "spans")
def length(a: Spans) -> Outcome:
    return Numbers(a.extent[1])


@op("bool({})", "spans")
def is_filled(a: Spans) -> Outcome:
    return Numbers(a.ends > a.starts)


@op("{}[{}]", "=str, int")
def captured_character(text: str, index: Vector) -> Outcome:
    if not 0 < len(text) <= max(index.size, 256) or not (whole := Spans.of(Constant(text, 1))):
        return None
    letters, places = letters_of(whole.source), index.numbers()
    missing = (places < -len(text)) | (places >= len(text))
    return Letters(letters.base, letters.rows[np.where(missing, 0, places)]), missing


@op("{}[{}]", "spans, int")
def character(a: Spans, index: Vector) -> Outcome:
    first, lengths = a.extent
    within: Any = index.numbers()
    if (least := within.min(initial=0)) < 0:
        within = np.where(within < 0, within + lengths, within)
    missing = (within < 0) | (within >= lengths) if least < 0 else within >= lengths
    if not len(a.data):
        return None
    letters = letters_of(a.source)
    return Letters(letters.base, letters.rows.take(first + within, mode="clip")), missing


@op("{}[{}:{}]", "spans, =bound, =bound", "spans, int, =bound", "spans, =bound, int")
@op("{}[{}:{}]", "spans, int, int")
def cut(a: Spans, start: Vector | int | None, stop: Vector | int | None) -> Outcome:
    first, lengths = a.extent
    skipped, kept = slice_bounds(lengths, start, stop)
    return _between(a, (place := first + skipped), place + kept)


def _codes(a: Spans) -> Indexes:
    """Of the first character of each text."""
    if not len(a.data):
        return np.zeros(a.size, np.int64)
    codes = a.data.take(a.starts, mode="clip").astype(np.int64)
    if not a.source.is_ascii and len(wide := np.flatnonzero(codes >= 0xC0)):
        codes[wide] = code_points(a.data, np.minimum(a.starts[wide], len(a.data) - 1))
    return codes


@op("ord({})", "spans")
def ordinal(a: Spans) -> Outcome:
    return Numbers(_codes(a)), a.extent[1] != 1


@op("chr({})", "int")
def of_ordinal(a: Vector) -> Outcome:
    doubtful = (a.numbers() < 0) | (a.numbers() > 127)
    codes = np.where(doubtful, 0, a.numbers()).astype(np.uint8)
    return Letters(ASCII, codes), doubtful


@op("{} in {}", "spans, =str")
def is_among(a: Spans, characters: str) -> Outcome:
    codes = list(map(ord, characters))
    members = np.zeros(max(codes, default=0) + 2, bool)
    members[codes] = True
    return Numbers(members.take(_codes(a), mode="clip")), a.extent[1] != 1


@op("{}.find({})", "=str, spans")
def place_among(characters: str, a: Spans) -> tuple[Numbers, Mask]:
    places = np.full(max(map(ord, characters), default=0) + 2, -1)
    for place, letter in reversed(list(enumerate(characters))):
        places[ord(letter)] = place
    return Numbers(places.take(_codes(a), mode="clip")), a.extent[1] != 1


@op("{}.index({})", "=str, spans")
def index_among(characters: str, a: Spans) -> Outcome:
    places, doubtful = place_among(characters, a)
    return places, doubtful | (places.values < 0)


@op("list({}.encode())", "spans")
def byte_values(a: Spans) -> Outcome:
    return Lists.of(
        a.lengths, Numbers(a.data.take(ranges(a.starts, a.lengths)).astype(np.int64), 256)
    )


@op("{}[::-1]", "spans")
def backwards(a: Spans) -> Outcome:
    letters, ends = as_lists(a)[0], np.cumsum(a.extent[1])
    # Reading the rows from last to first, and then everything backwards, reverses each row.
    places = ranges(letters.starts[::-1], letters.lengths[::-1])[::-1]
    joined = letters.items.take(places).resolve()
    assert isinstance(joined, Texts)
    return Texts.of(joined.bytes[0].take(np.append(0, ends)), joined.bytes[1])


@op("{}.find({})", "spans, =str")
@op("{}.find({}, {})", "spans, =str, int")
def find(a: Spans, part: str, start: Vector | None = None) -> Numbers | None:
    if not part:
        return None
    if len(a.data) > 4 * a.lengths.sum():  # the whole source is searched
        a = Spans.of(a.resolve()) or a
    first, lengths = a.extent
    rest = _between(a, first + slice_bounds(lengths, start, None)[0], first + lengths)
    places = np.append(occurrences(a.source, part.encode()), len(a.data))
    found = places.take(np.searchsorted(places, rest.starts))
    is_inside = found + len(part.encode()) <= a.ends
    found = found if a.source.is_ascii else a.source.characters[1].take(found)
    return Numbers(np.where(is_inside, found - first, -1))


@op("{}.startswith({})", "spans, spans")
def starts_with(a: Spans, part: Spans) -> Outcome:
    if part.lengths.max(initial=0) > WORD:  # a longer one is compared in Arrow, as whole characters
        return None
    ends = np.minimum(a.starts + part.lengths, a.ends)
    return compare("==", Spans(a.source, a.starts, ends), part)


@op("{}.endswith({})", "spans, spans")
def ends_with(a: Spans, part: Spans) -> Outcome:
    if part.lengths.max(initial=0) > WORD:
        return None
    starts = np.maximum(a.ends - part.lengths, a.starts)
    return compare("==", Spans(a.source, starts, a.ends), part)


@op("{} in {}", "spans, spans")
def is_within(part: Spans, a: Spans) -> Outcome:
    """Tries each place at which the first byte fits, so only for texts as short as words."""
    counts = np.maximum(a.lengths - part.lengths + 1, 0) * (part.lengths > 0)
    if counts.sum() > WORD * a.size or part.lengths.max(initial=0) > WORD or not len(part.data):
        return None
    places, rows = ranges(a.starts, counts), np.repeat(np.arange(a.size), counts)
    fitting = a.data.take(places) == np.repeat(part.data.take(part.starts, mode="clip"), counts)
    places, rows = places[fitting], rows[fitting]
    there = Spans(a.source, places, places + part.lengths.take(rows))
    found = part.lengths == 0
    found[rows[compare("==", there, part.gather(rows)).values]] = True
    return Numbers(found)


@op("{}.index({})", "spans, =str")
@op("{}.index({}, {})", "spans, =str, int")
def index(a: Spans, part: str, start: Vector | None = None) -> Outcome:
    found = find(a, part, start)
    return found and (found, found.values < 0)
