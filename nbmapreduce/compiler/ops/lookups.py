"""Looking things up: in captured tables, and in JSON objects."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.containers import with_default
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import table
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.spans import SHORT, Spans
from nbmapreduce.compiler.vectors.vector import (
    Constant,
    Indexes,
    Mask,
    Numbers,
    Texts,
    Vector,
    where,
)
from nbmapreduce.records import codec
from nbmapreduce.records.codec import to_numpy

_FEW = 6  # keys, which are quicker compared one by one than hashed


def _is_small(captured: Any, a: Vector) -> bool:
    """Converting a table for a batch pays only if the batch is much the longer."""
    return len(captured) <= max(a.size // 4, 256)


def _positions(captured: Any, a: Vector) -> Indexes | None:
    """Where each value is among the table's keys, or -1."""
    if not _is_small(captured, a) or set(map(type, captured)) != {a.kind}:
        return None
    if (keys := codec.encode_native(list(captured))) is None:
        return None
    if not isinstance(a, Spans) or not (known := Spans.of(Texts(keys))):
        return _index_in(a.arrow(), keys)
    positions = _index_in(pa.array(a.heads), pa.array(known.heads))
    if known.lengths.max() > SHORT and len(rows := where((positions >= 0) & (a.lengths > SHORT))):
        positions = positions.copy()
        positions[rows] = _index_in(a.gather(rows).arrow(), keys)
    return positions


def _index_in(values: pa.Array, keys: pa.Array) -> Indexes:
    if len(keys) > _FEW or keys.type == pa.string():
        return to_numpy(pc.index_in(values, keys).fill_null(pa.scalar(-1, pa.int32())))
    numbers, positions = to_numpy(values), np.full(len(values), -1, np.int32)
    for position, key in enumerate(to_numpy(keys)):
        np.putmask(positions, numbers == key, position)
    return positions


@op("{} in {}", "spans, =container", "int, =container")
def is_member(a: Vector, captured: Any) -> Outcome:
    positions = _positions(captured, a)
    return None if positions is None else Numbers(positions >= 0)


def _look_up(captured: dict[Any, Any], a: Vector) -> tuple[Vector, Mask] | None:
    if (positions := _positions(captured, a)) is None:
        return None
    return table(list(captured.values())).take(np.maximum(positions, 0)), positions < 0


op("{}[{}]", "=dict, spans", "=dict, int")(_look_up)


@op("{}.get({})", "=dict, spans", "=dict, int")
@op("{}.get({}, {})", "=dict, spans, any", "=dict, int, any")
def get(captured: dict[Any, Any], a: Vector, default: Vector | None = None) -> Outcome:
    default = default or Constant(None, a.size)
    if not isinstance(default, Constant) or default.kind not in (int, float, bool):
        found = _look_up(captured, a)
        return found and with_default(*found, default)
    if (positions := _positions(captured, a)) is None:
        return None
    return table([default.value, *captured.values()]).take(positions + 1)


@op("{}[{}]", "=list, int", "=tuple, int")
def captured_item(captured: Any, index: Vector) -> Outcome:
    if not _is_small(captured, index):
        return None
    places = index.numbers()
    missing = (places < -len(captured)) | (places >= len(captured))
    if not captured:
        return None
    places = np.where(missing, 0, places) if missing.any() else places
    return table(list(captured)).take(places + len(captured) * (places < 0)), missing


@op("{}[{}]", "documents, =str")
def document_item(a: Documents, key: str) -> Outcome:
    return a.field(key)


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


@op("bool({})", "documents")
def document_is_filled(a: Documents) -> Outcome:
    return Constant(True, a.size), a.blank()


@op("isinstance({}, (dict,))", "documents")
def document_is_dict(a: Documents) -> Outcome:
    return Constant(True, a.size)
