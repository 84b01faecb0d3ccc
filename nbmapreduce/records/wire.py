"""A batch as one frame of bytes: Arrow IPC for columns, and C pickle for Python objects."""

import struct
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nbmapreduce.records import codec, instances, pickling
from nbmapreduce.records.batch import FEW, Batch, Column, Origin, Pairs, Repeated, Rows

if TYPE_CHECKING:
    from typing_extensions import Buffer

_PICKLE, _ARROW, _PAIRS, _PATH, _STATES = range(5)
_FEWEST_INSTANCES = 32
_SCALARS = frozenset([*codec.SCALAR_TYPES, type(None)])
_HEADER = struct.Struct("<QQ")  # a section's kind and length


def to_frame(batch: Batch, tokens: set[str] | None = None) -> bytes:
    """`tokens` gathers the notebook classes that the records hold."""
    pieces: list[Any] = []
    if batch.origin is not None:
        _add(pieces, _PATH, batch.origin.path.encode(errors="surrogatepass"))
    _add_batch(pieces, batch, tokens)
    return b"".join(pieces)


def _add(pieces: list[Any], kind: int, body: Any) -> None:
    pieces += (_HEADER.pack(kind, len(body)), body, bytes(-len(body) % 8))


def _add_batch(pieces: list[Any], batch: Batch, tokens: set[str] | None) -> None:
    if isinstance(batch, Pairs):
        _add(pieces, _PAIRS, b"")
        _add_batch(pieces, batch.keys, tokens)
        _add_batch(pieces, batch.values, tokens)
    elif not isinstance(batch, Column) and not (isinstance(batch, Repeated) and len(batch) >= FEW):
        rows = batch.rows()
        if (states := _flat_states(rows)) is None:
            _add(pieces, _PICKLE, pickling.dumps(rows, tokens))
        else:  # the first goes whole, which also refuses a class that must not travel
            _add(pieces, _STATES, pickling.dumps([rows[0], states], tokens))
    else:
        table = pa.RecordBatch.from_arrays([batch.array()], names=[""])
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_batch(table)
        _add(pieces, _ARROW, stream.getvalue())


def _flat_states(rows: list[Any]) -> list[Any] | None:
    """For instances of one class, since pickle calls Python for each that it is given whole."""
    if len(rows) < _FEWEST_INSTANCES or len(kinds := codec.types_of(rows)) > 1:
        return None
    if (states := instances.states_of(kind := kinds.pop(), rows)) is None:
        return None
    fields = states if issubclass(kind, tuple) else map(dict.values, states)
    return states if _SCALARS.issuperset(map(type, chain.from_iterable(fields))) else None


def from_frame(frame: "Buffer") -> Batch:
    """Arrow columns use the frame's memory in place."""
    return _read(memoryview(frame).cast("B"), 0)[0]


def _read(frame: memoryview, offset: int) -> tuple[Batch, int]:
    kind, length = _HEADER.unpack_from(frame, offset)
    offset += _HEADER.size
    body, end = frame[offset : offset + length], offset + length + -length % 8
    if kind == _PICKLE:
        return Rows(pickling.loads(body)), end
    if kind == _STATES:
        example, states = pickling.loads(body)
        return Rows(instances.from_states(type(example), states)), end
    if kind == _ARROW:
        return Column(pa.ipc.open_stream(pa.py_buffer(body)).read_next_batch().column(0)), end
    first, end = _read(frame, end)
    if kind == _PATH:
        return first.at(Origin(str(body, errors="surrogatepass"))), end
    second, end = _read(frame, end)
    return Pairs(first, second), end
