"""The one pass of `describe`: a sketch of each column, which merges with other partitions'."""

import dataclasses
import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.tables.convert import columns_of, python_values
from nbmapreduce.records import coalescing, codec
from nbmapreduce.records.allocator import keep_freed_memory
from nbmapreduce.records.batch import Batch, Column, Rows, concat
from nbmapreduce.records.grouping import first_rows, group_keys
from nbmapreduce.records.hashing import hash_keys
from nbmapreduce.records.rows import frozen
from nbmapreduce.runtime.tables.sketches import (
    COUNTED_VALUES,
    KEPT_VALUES,
    Distinct,
    Frequent,
    Quantiles,
    largest,
    tally,
)
from nbmapreduce.runtime.tables.values import as_float, built_in, is_number, with_gaps_as_none

MAX_COLUMNS = 1000  # dicts with more keys than this between them hold data, not columns
CHUNK_BYTES = 32 * MB  # a chunk's distinct values cost Python time, so chunks are large
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SHRINK = 2.0**-64
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two numbers have the same product


@dataclasses.dataclass
class Nested:
    """A list or dict that can be counted, by its frozen form."""

    key: Any
    value: Any = dataclasses.field(compare=False)

    def __hash__(self) -> int:
        return hash(self.key)


@dataclasses.dataclass
class ColumnSketch:
    types: Counter[str] = dataclasses.field(default_factory=Counter)  # of the values not missing
    extremes: list[Any] | None = dataclasses.field(default_factory=list)  # None: they have no order
    numbers: int = 0
    total: float = 0.0
    shrunk_total: float = 0.0  # for the mean of numbers whose total is too large for a float
    countable: bool = True  # False once a value could be no key, as an array cannot
    hashed_apart: bool = True  # False if unequal values share hashes, as with their own `__eq__`
    frequent: Frequent = dataclasses.field(default_factory=Frequent)
    distinct: Distinct = dataclasses.field(default_factory=Distinct)
    quantiles: Quantiles = dataclasses.field(default_factory=Quantiles)  # of numbers and times

    def merge(self, other: "ColumnSketch") -> None:
        self.types.update(other.types)
        self._widen(other.extremes)
        self.numbers += other.numbers
        self.total += other.total
        self.shrunk_total += other.shrunk_total
        self.countable &= other.countable
        self.hashed_apart &= other.hashed_apart
        self.frequent.merge(other.frequent)
        self.distinct.merge(other.distinct)
        self.quantiles.merge(other.quantiles)

    @property
    def mean(self) -> float:
        if math.isfinite(self.total):
            return self.total / self.numbers
        return self.shrunk_total / self.numbers / _SHRINK

    def add(self, values: list[Any] | pa.ChunkedArray) -> None:
        if not isinstance(values, list):
            self._add_array(values)
            return
        by_type = defaultdict(list)
        for value in values:
            plain = built_in(value) if isinstance(value, np.generic) else value
            by_type[type(plain)].append(plain)
        by_type.pop(type(None), None)
        for kind, alike in by_type.items():
            if (array := _as_array(kind, alike)) is not None:
                self._add_array(pa.chunked_array([array]))
            else:
                self._add_objects(kind, alike)

    def _add_array(self, array: pa.ChunkedArray) -> None:
        if pa.types.is_floating(array.type):
            array = array.cast(pa.float64())
        if array.null_count == len(array):
            return
        kind, parts = array.type, [part.drop_null() for part in array.chunks]
        if kind in (pa.string(), pa.binary(), pa.bool_()):
            self._add_text(pa.chunked_array(parts))
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self._add_numbers(parts, kind, None)
        elif pa.types.is_timestamp(kind):
            ticks = [part.view(pa.int64()) for part in parts]
            self._add_numbers(ticks, kind, 1 / _TICKS_A_SECOND[kind.unit])
        elif kind == pa.date32():
            self._add_numbers([part.view(pa.int32()) for part in parts], kind, 86400)
        elif values := [value for part in parts for value in codec.decode(part)]:
            self._add_objects(type(values[0]), values)

    def _add_text(self, array: pa.ChunkedArray) -> None:
        import pyarrow.compute as pc

        values, sizes = pc.value_counts(array).flatten()
        counts = codec.to_numpy(sizes)
        ends = list(pc.min_max(values).as_py().values())
        self.types[type(ends[0]).__name__] += len(array)
        self._widen(ends)
        self._count(counts, lambda rows: codec.decode(values.take(pa.array(rows))))
        self.distinct.add(hash_keys(Column(values)))

    def _add_numbers(self, parts: list[pa.Array], kind: pa.DataType, tick: float | None) -> None:
        """Numbers, or times of type `kind`, which count in ticks of `tick` seconds."""
        values, counts = tally(*(codec.to_numpy(part) for part in parts if len(part)))
        if not len(values):
            return

        def at(rows: Any) -> list[Any]:
            return codec.decode(pa.array(values[rows]).view(kind))

        ends = at([0, -1])
        self.types[type(ends[0]).__name__] += int(counts.sum())
        self._widen(ends)
        self._count(counts, at)
        floats = values.astype(np.float64, copy=False)
        if tick is None:
            self._sum(floats, counts)
            self.distinct.add(_number_hashes(values))
        else:
            self.quantiles.merge(Quantiles(floats * tick, counts))
            # Whole microseconds, so that a moment hashes alike whatever its column's unit.
            scaled = values.astype(np.int64) * max(round(tick * 10**6), 1)
            self.distinct.add(_number_hashes(scaled))

    def _add_objects(self, kind: type, values: list[Any]) -> None:
        nested = issubclass(kind, dict | list | set | tuple)
        if not (values := [value for value in with_gaps_as_none(values) if value is not None]):
            return
        if is_number(kind) and None not in (floats := list(map(as_float, values))):
            self._sum(*tally(np.array(floats, np.float64)))
        self.types[kind.__name__] += len(values)
        self._widen(None if nested else values)
        layouts: dict[Any, Any] = {}
        try:
            keys = [frozen(value, layouts) for value in values] if nested else values
            groups = group_keys(Rows(keys))
            hashes = np.unique(hash_keys(groups.keys))
        except (UsageError, TypeError, ValueError, ArithmeticError, RecursionError):
            self.countable = False
            return
        self.distinct.add(hashes)
        self.hashed_apart &= len(hashes) >= 0.99 * len(groups.keys)
        firsts = first_rows(groups.codes, len(groups.keys))
        self._count(
            groups.sizes,
            lambda rows: [
                Nested(keys[i], values[i]) if nested else values[i] for i in firsts[rows]
            ],
        )

    def _sum(self, ordered: np.ndarray, counts: np.ndarray) -> None:
        self.numbers += int(counts.sum())
        with np.errstate(all="ignore"):
            total = float((ordered * counts).sum())
            is_finite = math.isfinite(total)
            shrunk = total * _SHRINK if is_finite else float((ordered * _SHRINK * counts).sum())
        self.total += total
        self.shrunk_total += shrunk
        self.quantiles.merge(Quantiles(ordered, counts))

    def _count(self, counts: np.ndarray, values_at: Callable[[np.ndarray], list[Any]]) -> None:
        exact = len(counts) <= COUNTED_VALUES
        rows = np.arange(len(counts)) if exact else largest(counts, KEPT_VALUES)
        found = dict(zip(values_at(rows), counts[rows].tolist(), strict=True))
        self.frequent.merge(Frequent(Counter(found), exact))

    def _widen(self, values: list[Any] | None) -> None:
        if values is None or self.extremes is None:
            self.extremes = None
        elif both := self.extremes + values:
            try:
                self.extremes = [min(both), max(both)]
            except (TypeError, ValueError):
                self.extremes = None


def _as_array(kind: type, values: list[Any]) -> pa.Array | None:
    """Values of one type in Arrow, if that is exact."""
    if kind is datetime.date:
        return pa.array(values, pa.date32())
    if kind is datetime.datetime and not any(value.tzinfo for value in values):
        return pa.array(values, pa.timestamp("us"))
    return codec.encode_native(values) if kind in codec.SCALAR_TYPES else None


def _number_hashes(values: np.ndarray) -> np.ndarray:
    """The same for 1 and 1.0. `hash_keys` alone takes floats one by one, and -1 for -2."""
    with np.errstate(invalid="ignore"):
        bits = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f":
        bits = np.where(bits == values, bits, values.view(np.int64))
    hashes = bits.view(np.uint64) * _SCATTER
    hashes ^= hashes >> 32
    hashes *= _SCATTER
    hashes >>= 1
    return np.asarray(hashes)


@dataclasses.dataclass
class TableSketch:
    records: int = 0
    columns: dict[str, ColumnSketch] = dataclasses.field(default_factory=dict, repr=False)
    all_columns: bool = True

    def add(self, batches: list[Batch]) -> None:
        self.records += sum(map(len, batches))
        for name, values in _joined_columns(batches):
            self._column(name).add(values)

    def merge(self, other: "TableSketch") -> None:
        self.records += other.records
        self.all_columns &= other.all_columns
        for name, column in other.columns.items():
            self._column(name).merge(column)

    def _column(self, name: str) -> ColumnSketch:
        if name not in self.columns and len(self.columns) == MAX_COLUMNS:
            self.all_columns = False
            return ColumnSketch()
        return self.columns.setdefault(name, ColumnSketch())


def _joined_columns(batches: list[Batch]) -> Iterator[tuple[str, list[Any] | pa.ChunkedArray]]:
    """Batches of one Arrow type are not copied."""
    kinds = {batch.array().type if isinstance(batch, Column) else None for batch in batches}
    if len(kinds) > 1 or None in kinds:
        batches = [concat(batches)]
    pieces: dict[str, list[Any]] = defaultdict(list)
    for batch in batches:
        for name, values in columns_of(batch).items():
            pieces[name].append(values)
    for name, some in pieces.items():
        if any(isinstance(values, list) for values in some):
            yield name, [value for values in some for value in python_values(values)]
        else:
            yield name, pa.chunked_array(some)


def sketched(batches: Iterable[Batch]) -> Iterator[Batch]:
    """One record: the partition's `TableSketch`."""
    sketch = TableSketch()
    keep_freed_memory()  # to map each chunk's memory anew costs a tenth of the time
    bare = (batch.at(None) for batch in batches if len(batch))  # an origin may hold the file's text
    for chunk in coalescing.runs(bare, lambda batch: batch.memory(), CHUNK_BYTES):
        sketch.add(chunk)
        chunk.clear()  # or it would be in memory beside the next
    yield Rows([sketch])
