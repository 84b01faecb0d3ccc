"""Looking things up: in captured tables, and in JSON objects."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler import python
from nbmapreduce.compiler.ops.containers import with_default
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.captured import made_once
from nbmapreduce.compiler.vectors.convert import append, table, typed
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.groups import key_codes
from nbmapreduce.compiler.vectors.lazy import Stored
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.spans import SHORT, Spans
from nbmapreduce.compiler.vectors.vector import (
    Constant,
    Indexes,
    Mask,
    Numbers,
    Taken,
    Vector,
    where,
)
from nbmapreduce.records import codec
from nbmapreduce.records.codec import to_numpy
from nbmapreduce.records.grouping import compacted

_CROWDED = -2  # a slot that several keys fall in
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _is_small(captured: Any, a: Vector) -> bool:
    """Converting a table for a batch pays only if the batch is the longer."""
    return len(captured) <= max(a.size // (1 if isinstance(a, Records) else 2), 256)


def _positions(captured: Any, a: Vector) -> Indexes | None:
    """Where each value is among the table's keys, or -1."""
    if not _is_small(captured, a):
        return None
    known = made_once("keys", [captured], lambda: _keys(captured))
    if known is None or known.kind is not a.kind:
        return None
    if isinstance(a, Records):
        return _among_tuples(a, known)
    if not isinstance(a, Spans) or not isinstance(known, Spans):
        return _index_in(a.numbers(), known.numbers(), known)
    # Most words are longer than any in a short stop list, and need not be read.
    fitting = a.lengths <= known.lengths.max()
    if 2 * np.count_nonzero(fitting) > a.size:
        return _among_texts(a, known)
    positions, rows = np.full(a.size, -1), where(fitting)
    positions[rows] = _among_texts(a.gather(rows), known)
    return positions


def _among_texts(a: Spans, known: Spans) -> Indexes:
    positions = _index_in(a.heads, known.heads, known)
    if known.lengths.max() > SHORT and len(rows := where((positions >= 0) & (a.lengths > SHORT))):
        found = pc.index_in(a.gather(rows).arrow(), known.arrow())
        positions[rows] = to_numpy(found.fill_null(pa.scalar(-1, pa.int32())))
    return positions


def _keys(captured: Any) -> Vector | None:
    is_alike = set(map(type, captured)) in ({int}, {str}, {tuple})
    if not is_alike or (array := codec.encode_native(list(captured))) is None:
        return None
    return Spans.of(keys := Stored(array).resolve()) or keys


def _among_tuples(a: Records, keys: Vector) -> Indexes | None:
    if not isinstance(keys, Records) or _types(a) is None or _types(a) != _types(keys):
        return None
    fields = list(map(_numbered, keys.fields, a.fields))
    codes, width = key_codes(Records(fields, None, keys.size + a.size))
    if width > 4 * len(codes):
        codes, width = compacted(codes, width)
    positions = np.full(width, -1)
    positions[codes[: keys.size]] = np.arange(keys.size)
    return positions.take(codes[keys.size :])


def _numbered(known: Vector, sought: Vector) -> Numbers:
    """One field of the keys and then of the values, as small numbers. Zero is for all unknown."""
    rows = None
    if isinstance(sought, Taken) and sought.kind is str and sought.base.size < sought.size:
        rows, sought = sought.rows, sought.base
    codes, width = key_codes(append([known, sought]))
    is_known = np.zeros(width, bool)
    is_known[codes[: known.size]] = True
    numbers = (np.cumsum(is_known) * is_known).take(codes)
    if rows is not None:
        numbers = np.concatenate([numbers[: known.size], numbers[known.size :].take(rows)])
    return Numbers(numbers)


def _types(tuples: Vector) -> list[type] | None:
    """Of the fields, if each is an int or a text."""
    if not isinstance(tuples := tuples.resolve(), Records):
        return None
    kinds = [str if field.kind is str else typed(field).kind for field in tuples.fields]
    return kinds if kinds and set(kinds) <= {int, str} else None


def _index_in(values: np.ndarray, keys: np.ndarray, owner: Vector) -> Indexes:
    """A table with many slots for each key answers for most values, and Arrow for the rest."""
    table = made_once("slots", [owner], lambda: _slot_table(keys))
    positions = table.take(_slots(values, len(table))).astype(np.intp)
    crowded = where(positions == _CROWDED)
    positions[keys.take(positions, mode="clip") != values] = -1
    if len(crowded):
        found = pc.index_in(pa.array(values.take(crowded)), pa.array(keys))
        positions[crowded] = to_numpy(found.fill_null(pa.scalar(-1, pa.int32())))
    return positions


def _slot_table(keys: np.ndarray) -> np.ndarray:
    """For each slot, the position of its one key, or -1, or `_CROWDED`."""
    size = 1 << min(2 * len(keys).bit_length() + 2, max(len(keys).bit_length() + 3, 16))
    table, slots = np.full(size, -1, np.int32), _slots(keys, size)
    table[slots] = positions = np.arange(len(keys))
    table[slots[table.take(slots) != positions]] = _CROWDED
    return table


def _slots(values: np.ndarray, size: int) -> Indexes:
    slots = values.view(np.uint64) ^ values.view(np.uint64) >> np.uint64(32)
    slots *= _ODD
    slots >>= np.uint64(65 - size.bit_length())
    return np.asarray(slots.view(np.int64))


def _values(captured: Any, *first: Any) -> Vector:
    values = captured.values() if isinstance(captured, dict) else captured
    return made_once("values", [captured, *first], lambda: table([*first, *values]))


@op("{} in {}", "spans, =container", "int, =container", "tuple, =container")
def is_member(a: Vector, captured: Any) -> Outcome:
    positions = _positions(captured, a)
    return None if positions is None else Numbers(positions >= 0)


def _look_up(captured: dict[Any, Any], a: Vector) -> tuple[Vector, Mask] | None:
    if (positions := _positions(captured, a)) is None:
        return None
    return _values(captured).take(np.maximum(positions, 0)), positions < 0


op("{}[{}]", "=dict, spans", "=dict, int", "=dict, tuple")(_look_up)


@op("{}.get({})", "=dict, spans", "=dict, int", "=dict, tuple")
@op("{}.get({}, {})", "=dict, spans, any", "=dict, int, any", "=dict, tuple, any")
def get(captured: dict[Any, Any], a: Vector, default: Vector | None = None) -> Outcome:
    default = default or Constant(None, a.size)
    if not isinstance(default, Constant) or default.kind not in (int, float, bool):
        found = _look_up(captured, a)
        return found and with_default(*found, default)
    if (positions := _positions(captured, a)) is None:
        return None
    return _values(captured, default.value).take(positions + 1)


@op("{}[{}]", "=list, int", "=tuple, int")
def captured_item(captured: Any, index: Vector) -> Outcome:
    if not captured or not _is_small(captured, index):
        return None
    places = index.numbers()
    missing = (places < -len(captured)) | (places >= len(captured))
    places = np.where(missing, 0, places) if missing.any() else places
    return _values(captured).take(places + len(captured) * (places < 0)), missing


@op("{}[{}]", "documents, =str")
@op("popped({}, {})", "documents, =str")
def document_item(a: Documents, key: str) -> Outcome:
    return a.field(key)


@op("popped({}, {}, {})", "documents, =str, any")
@op("{}.get({})", "documents, =str")
@op("{}.get({}, {})", "documents, =str, any")
def document_get(a: Documents, key: str, default: Vector | None = None) -> Outcome:
    if (found := a.field(key)) is None:
        return None
    values, missing = found
    if missing is None:
        return values
    return with_default(values, missing, default or Constant(None, a.size))


@op("{} in {}", "=str, documents")
def document_has(key: str, a: Documents) -> Outcome:
    if (found := a.field(key)) is None:
        return None
    return Constant(True, a.size) if found[1] is None else Numbers(~found[1])


@op("updated({}, {})", "documents, dict")
def update_document(a: Documents, new: Records) -> Outcome:
    """Only with values that cannot change, so that no two of its parts are one object."""
    if not all(field.kinds <= python.IMMUTABLE for field in new.fields):
        return None
    return a.updated(dict(zip(new.keys or (), new.fields, strict=True)))


@op("after_pop({}, {})", "documents, =str")
@op("after_pop({}, {}, {})", "documents, =str, any")
def document_without(a: Documents, key: str, default: Vector | None = None) -> Outcome:
    found = a.field(key)
    return found and (a.without(key), None if default else found[1])


@op("bool({})", "documents")
def document_is_filled(a: Documents) -> Outcome:
    return None if a.removed else (Constant(True, a.size), a.blank())


@op("isinstance({}, (dict,))", "documents")
def document_is_dict(a: Documents) -> Outcome:
    return Constant(True, a.size)
