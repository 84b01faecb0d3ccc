"""Text by position. These cost the same however long the text, so a loop can use them each turn."""

from typing import Any

import numpy as np

from nbmapreduce.compiler.ops.characters import code_points
from nbmapreduce.compiler.ops.containers import slice_bounds
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Indexes, Numbers, Texts, Vector


def _extent(a: Spans) -> tuple[Indexes, Indexes]:
    """Where each text begins in its source and how long it is, in characters."""
    if a.source.is_ascii:
        return a.starts, a.lengths
    before = a.source.characters[1]
    first = before.take(a.starts)
    return first, before.take(a.ends) - first


def _between(a: Spans, first: Indexes, stop: Indexes) -> Spans:
    if a.source.is_ascii:
        return Spans(a.source, first, stop)
    places = a.source.characters[0]
    return Spans(a.source, places.take(first), places.take(stop))


@op("len({})", "spans")
def length(a: Spans) -> Outcome:
    return Numbers(_extent(a)[1])


@op("bool({})", "spans")
def is_filled(a: Spans) -> Outcome:
    return Numbers(a.ends > a.starts)


@op("{}[{}]", "spans, int")
def character(a: Spans, index: Vector) -> Outcome:
    first, lengths = _extent(a)
    within: Any = index.numbers()
    if within.min(initial=0) < 0:
        within = np.where(within < 0, within + lengths, within)
    missing = (within < 0) | (within >= lengths)
    if not missing.any():
        return _between(a, (place := first + within), place + 1)
    place = first + np.where(missing, 0, within)
    return _between(a, place, place + ~missing), missing


@op("{}[{}:{}]", "spans, =bound, =bound", "spans, int, =bound", "spans, =bound, int")
@op("{}[{}:{}]", "spans, int, int")
def cut(a: Spans, start: Vector | int | None, stop: Vector | int | None) -> Outcome:
    first, lengths = _extent(a)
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
    return Numbers(_codes(a)), _extent(a)[1] != 1


@op("chr({})", "int")
def of_ordinal(a: Vector) -> Outcome:
    doubtful = (a.numbers() < 0) | (a.numbers() > 127)
    codes = np.where(doubtful, 0, a.numbers()).astype(np.uint8)
    return Texts.of(np.arange(a.size + 1), codes), doubtful


@op("{} in {}", "spans, =str")
def is_among(a: Spans, characters: str) -> Outcome:
    codes = list(map(ord, characters))
    members = np.zeros(max(codes, default=0) + 2, bool)
    members[codes] = True
    return Numbers(members.take(_codes(a), mode="clip")), _extent(a)[1] != 1
