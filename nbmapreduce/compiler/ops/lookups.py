"""Looking things up: in captured tables, and in JSON objects."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.containers import list_item, with_default
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import table
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.nested import Lists
from nbmapreduce.compiler.vectors.vector import Constant, Mask, Numbers, Vector
from nbmapreduce.records import codec
from nbmapreduce.records.codec import to_numpy


def _is_small(captured: Any, a: Vector) -> bool:
    """Converting a table for a batch pays only if the batch is much the longer."""
    return len(captured) <= max(a.size // 4, 16)


def _keys(captured: Any, a: Vector) -> pa.Array | None:
    if not _is_small(captured, a) or set(map(type, captured)) != {a.kind}:
        return None
    return codec.encode_native(list(captured))


@op("{} in {}", "str, =container", "int, =container")
def is_member(a: Vector, captured: Any) -> Outcome:
    keys = _keys(captured, a)
    return None if keys is None else Numbers(to_numpy(pc.is_in(a.arrow(), keys)))


def _look_up(captured: dict[Any, Any], a: Vector) -> tuple[Vector, Mask] | None:
    if (keys := _keys(captured, a)) is None:
        return None
    positions = pc.index_in(a.arrow(), keys)
    values = table(list(captured.values())).take(
        to_numpy(positions.fill_null(pa.scalar(0, pa.int32())))
    )
    return values, to_numpy(positions.is_null())


op("{}[{}]", "=dict, str", "=dict, int")(_look_up)


@op("{}.get({})", "=dict, str", "=dict, int")
@op("{}.get({}, {})", "=dict, str, any", "=dict, int, any")
def get(captured: dict[Any, Any], a: Vector, default: Vector | None = None) -> Outcome:
    found = _look_up(captured, a)
    return found and with_default(*found, default or Constant(None, a.size))


@op("{}[{}]", "=list, int", "=tuple, int")
def captured_item(captured: Any, index: Vector) -> Outcome:
    if not _is_small(captured, index):
        return None
    starts = np.zeros(index.size, np.int64)
    return list_item(Lists(starts, starts + len(captured), table(list(captured))), index)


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
