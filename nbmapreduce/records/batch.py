"""A batch of records, held in whichever form its producer had, and converted only on demand."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from operator import itemgetter
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec
from nbmapreduce.records.sizing import list_memory

FEW = 1024  # fewer Python objects than this cost less to work on than to convert
FIRST_ROWS = 64  # a stream's first batch is small, until it is known how large its records are
GLIMPSED_ITEMS = 20
MAX_ROWS = 1 << 18
BATCH_BYTES = 2 << 20  # large enough to hide the cost of a call, small enough for the CPU's cache
_SCALAR_TYPES = frozenset(codec.SCALAR_TYPES.values())


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a batch was read. Subclasses work out line numbers, which only errors need."""

    path: str

    def locate(self, row: int) -> str:
        """Such as "logs/a.txt, line 7", for row `row` of the batch as it was read."""
        return self.path

    def through(self, source_row: Callable[[int], int]) -> "Origin":
        """The origin of a batch made from this one, given the row that each row came from."""
        return _Derived(self.path, self, source_row)


@dataclasses.dataclass(frozen=True)
class _Derived(Origin):
    parent: Origin
    source_row: Callable[[int], int]

    def locate(self, row: int) -> str:
        origin: Origin = self
        while isinstance(origin, _Derived):
            row = origin.source_row(row)
            origin = origin.parent
        return origin.locate(row)


class Batch(ABC):
    origin: Origin | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def rows(self) -> list[Any]:
        """The Python records. The list may be the batch's own: do not change it."""

    @abstractmethod
    def array(self) -> pa.Array:
        """The records in the codec's form, with pickles where Arrow is not exact."""

    def array_to_store(self, tokens: set[str]) -> pa.Array:
        """Like `array`, in a lasting form. `tokens` gathers what the pickles that it makes need."""
        array = self.array()
        if any(map(codec.is_transient, codec.types_within(array.type))):
            return codec.encode(self.rows(), tokens)
        return array

    @abstractmethod
    def native(self) -> pa.Array | None:
        """Like `array`, but None rather than pickling anything."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> "Batch": ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> "Batch": ...

    @abstractmethod
    def memory(self) -> int:
        """About how many bytes it occupies in its present form."""

    def worthwhile_native(self) -> pa.Array | None:
        """Like `native`, but None where there are too few records for a conversion to pay."""
        return self.native() if len(self) >= FEW else None

    def columnar(self) -> "Batch":
        """The same records, in Arrow where that is exact and worthwhile, and only there."""
        return self

    def is_integers(self) -> bool:
        """Whether it is an Arrow column of integers already."""
        return False

    def with_others(self, others: "Sequence[Batch]") -> "Batch | None":
        """It and then the others, if its form has a way of its own to join them."""
        return None

    def glimpse(self, count: int) -> list[Any]:
        """The first records, for showing: a long list in one may be cut short."""
        return self.slice(0, count).rows()

    def batch_rows(self) -> int:
        """How many such records make a batch."""
        return (
            min(max(len(self) * BATCH_BYTES // max(self.memory(), 1), 1), MAX_ROWS)
            if len(self)
            else MAX_ROWS
        )

    def pieces(self, rows: int | None = None) -> Iterator["Batch"]:
        """Slices of `rows` records, or by default of about `BATCH_BYTES`."""
        rows = rows or self.batch_rows()
        for start in range(0, len(self), rows):
            yield self.part(start, start + rows)

    def part(self, start: int, stop: int) -> "Batch":
        """A slice that knows its origin."""
        if start == 0 and stop >= len(self):
            return self
        origin = self.origin and self.origin.through(lambda row: start + row)
        return self.slice(start, stop).at(origin)

    def select(self, indices: np.ndarray) -> "Batch":
        """`take`, knowing its origin."""
        origin = self.origin and self.origin.through(lambda row: int(indices[row]))
        return self.take(indices).at(origin)

    def at(self, origin: Origin | None) -> Self:
        self.origin = origin
        return self


class Rows(Batch):
    """Python objects."""

    def __init__(self, records: list[Any]) -> None:
        self._records = records
        self._memory: int | None = None

    def __len__(self) -> int:
        return len(self._records)

    def rows(self) -> list[Any]:
        return self._records

    def array(self) -> pa.Array:
        return codec.encode(self._records)

    def array_to_store(self, tokens: set[str]) -> pa.Array:
        return codec.encode(self._records, tokens)

    def native(self) -> pa.Array | None:
        return codec.encode_native(self._records)

    def take(self, indices: np.ndarray) -> Batch:
        return Rows(list(map(self._records.__getitem__, indices.tolist())))

    def slice(self, start: int, stop: int) -> Batch:
        return Rows(self._records[start:stop])

    def memory(self) -> int:
        if self._memory is None:
            self._memory = list_memory(self._records, len(self._records))
        return self._memory

    def columnar(self) -> Batch:
        array = self.worthwhile_native()
        return self if array is None else Column(array).at(self.origin)


class Column(Batch):
    """One Arrow array in the codec's form."""

    def __init__(self, array: pa.Array) -> None:
        self._array = array

    @classmethod
    def of_table(cls, table: pa.Table | pa.RecordBatch) -> Batch:
        """A dict per row."""
        if not table.num_columns:
            return Rows([{} for _ in range(table.num_rows)])
        if any(name.startswith(codec.RESERVED) for name in table.schema.names):
            return Rows(table.to_pylist())
        array = table.to_struct_array()
        return cls(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)

    def __len__(self) -> int:
        return len(self._array)

    def rows(self) -> list[Any]:
        return codec.decode(self._array)

    def array(self) -> pa.Array:
        return self._array

    def native(self) -> pa.Array:
        return self._array

    def take(self, indices: np.ndarray) -> Batch:
        return Column(self._array.take(pa.array(indices)))

    def slice(self, start: int, stop: int) -> Batch:
        return Column(self._array[start:stop])

    def memory(self) -> int:
        return int(self._array.nbytes)

    def columnar(self) -> Batch:
        if len(self) < FEW and self._array.type in _SCALAR_TYPES:
            return Rows(self.rows()).at(self.origin)
        return self

    def is_integers(self) -> bool:
        return pa.types.is_signed_integer(self._array.type) and not self._array.null_count

    def glimpse(self, count: int) -> list[Any]:
        if not codec.is_list(self._array.type):
            return super().glimpse(count)
        lists = (each.values for each in self._array[:count])
        return [None if items is None else codec.decode(items[:GLIMPSED_ITEMS]) for items in lists]


class _UncopiedTexts(Column):
    """Strings of which only those that are asked for become an array."""

    @abstractmethod
    def strings(self, rows: np.ndarray | slice) -> pa.Array: ...

    @functools.cached_property
    def _array(self) -> pa.Array:
        return self.strings(np.s_[:])

    def take(self, indices: np.ndarray) -> Batch:
        return Column(self.strings(indices))

    def slice(self, start: int, stop: int) -> Batch:
        return Column(self.strings(np.s_[start:stop]))

    def glimpse(self, count: int) -> list[Any]:
        return self.slice(0, count).rows()

    def is_integers(self) -> bool:
        return False


class TextSpans(_UncopiedTexts):
    """Strings that still lie in the text that they were cut from. Grouping reads them there."""

    def __init__(self, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> None:
        self.data, self.starts, self.sizes = data, starts, sizes

    @classmethod
    def joined(cls, pieces: "list[TextSpans]") -> "TextSpans":
        starts, row, shift = np.empty(sum(map(len, pieces)), np.int32), 0, 0
        for piece in pieces:
            np.add(piece.starts, shift, out=starts[row : row + len(piece)], casting="unsafe")
            row, shift = row + len(piece), shift + len(piece.data)
        data = np.concatenate([piece.data for piece in pieces])
        return cls(data, starts, np.concatenate([piece.sizes for piece in pieces]))

    def strings(self, rows: np.ndarray | slice) -> pa.Array:
        starts = self.starts[rows]
        return codec.text_of_spans(self.data, starts, starts + self.sizes[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def memory(self) -> int:
        return self.data.nbytes + self.starts.nbytes + self.sizes.nbytes


class PickedTexts(_UncopiedTexts):
    """Strings that repeat, as the words of pairs do. Grouping reads each of `texts` once."""

    def __init__(self, texts: pa.Array, picks: np.ndarray, copy_bytes: int) -> None:
        self.texts, self.picks, self._copy_bytes = texts, picks, copy_bytes

    @classmethod
    def joined(cls, pieces: "list[PickedTexts]") -> "PickedTexts":
        shifts = accumulate((len(piece.texts) for piece in pieces), initial=0)
        picks = [piece.picks + shift for piece, shift in zip(pieces, shifts, strict=False)]
        texts = pa.concat_arrays([piece.texts for piece in pieces])
        return cls(texts, np.concatenate(picks), sum(piece._copy_bytes for piece in pieces))

    def strings(self, rows: np.ndarray | slice) -> pa.Array:
        return self.texts.take(pa.array(self.picks[rows]))

    def __len__(self) -> int:
        return len(self.picks)

    def memory(self) -> int:
        return max(self._copy_bytes, int(self.texts.nbytes) + self.picks.nbytes)


class Picked(Batch):
    """Immutable objects that repeat, as numbers into a list. Grouping reads each of those once."""

    def __init__(self, objects: list[Any], picks: np.ndarray, copy_bytes: int) -> None:
        self.objects, self.picks, self._copy_bytes = objects, picks, copy_bytes

    def with_others(self, others: Sequence[Batch]) -> Batch | None:
        alike = [b for b in (self, *others) if isinstance(b, Picked) and b.objects is self.objects]
        if len(alike) <= len(others):
            return None
        picks = np.concatenate([each.picks for each in alike])
        return Picked(self.objects, picks, sum(each.memory() for each in alike))

    def __len__(self) -> int:
        return len(self.picks)

    def rows(self) -> list[Any]:
        return Rows(self.objects).take(self.picks).rows()

    def array(self) -> pa.Array:
        return codec.encode(self.rows())

    def native(self) -> pa.Array | None:
        return codec.encode_native(self.rows())

    def take(self, indices: np.ndarray) -> Batch:
        return Rows(self.objects).take(self.picks[indices])

    def slice(self, start: int, stop: int) -> Batch:
        return Rows(self.objects).take(self.picks[start:stop])

    def memory(self) -> int:
        return self._copy_bytes


class Repeated(Batch):
    """One immutable value, many times: the ones of a job that counts."""

    def __init__(self, value: int | float | None, count: int) -> None:
        self.value, self._count = value, count

    def __len__(self) -> int:
        return self._count

    def rows(self) -> list[Any]:
        return [self.value] * self._count

    def array(self) -> pa.Array:
        return pa.repeat(codec.encode([self.value])[0], self._count)

    def native(self) -> pa.Array | None:
        one = codec.encode_native([self.value])
        return None if one is None else pa.repeat(one[0], self._count)

    def take(self, indices: np.ndarray) -> Batch:
        return Repeated(self.value, len(indices))

    def slice(self, start: int, stop: int) -> Batch:
        return Repeated(self.value, len(range(self._count)[start:stop]))

    def memory(self) -> int:
        return self._count  # not nothing, so that whatever is made of it stays in proportion


class Pairs(Batch):
    """`(key, value)` tuples whose halves are batches, so that each has the form that suits it."""

    def __init__(self, keys: Batch, values: Batch) -> None:
        self.keys, self.values = keys, values

    @classmethod
    def of(cls, batch: Batch) -> "Pairs | None":
        """The batch's halves, or None if some record is not a tuple or list of length two."""
        if isinstance(batch, Pairs):
            return batch
        if isinstance(batch, Column):
            array = batch.array()
            if codec.is_tuple(array.type) and array.type.num_fields == 2 and not array.null_count:
                return cls(Column(array.field(0)), Column(array.field(1)))
        rows = batch.rows()
        if not all(issubclass(kind, tuple | list) for kind in codec.types_of(rows)):
            return None
        try:
            keys = [key for key, _ in rows]
        except ValueError:
            return None
        return cls(Rows(keys), Rows(list(map(itemgetter(1), rows))))

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self) -> list[Any]:
        return list(zip(self.keys.rows(), self.values.rows(), strict=True))

    def array(self) -> pa.Array:
        return codec.tuple_array([self.keys.array(), self.values.array()])

    def array_to_store(self, tokens: set[str]) -> pa.Array:
        return codec.tuple_array([half.array_to_store(tokens) for half in (self.keys, self.values)])

    def native(self) -> pa.Array | None:
        keys = self.keys.native()
        values = None if keys is None else self.values.native()
        return None if values is None else codec.tuple_array([keys, values])

    def take(self, indices: np.ndarray) -> "Pairs":
        return Pairs(self.keys.take(indices), self.values.take(indices))

    def slice(self, start: int, stop: int) -> "Pairs":
        return Pairs(self.keys.slice(start, stop), self.values.slice(start, stop))

    def memory(self) -> int:
        return self.keys.memory() + self.values.memory()

    def glimpse(self, count: int) -> list[Any]:
        return list(zip(self.keys.glimpse(count), self.values.glimpse(count), strict=True))

    def columnar(self) -> "Pairs":
        return Pairs(self.keys.columnar(), self.values.columnar()).at(self.origin)


def is_pair(record: object) -> bool:
    return isinstance(record, (tuple, list)) and len(record) == 2


def batched(records: Iterable[Any]) -> Iterator[Batch]:
    remaining, rows = iter(records), FIRST_ROWS
    while batch := Rows(list(islice(remaining, rows))):
        rows = batch.batch_rows()
        yield batch


def concat(batches: Iterable[Batch]) -> Batch:
    """One batch, in Arrow if its pieces agree on a type."""
    batches = list(filter(len, batches))
    if len(batches) == 1:
        return batches[0]
    if batches and (joined := batches[0].with_others(batches[1:])):
        return joined
    forms = set(map(type, batches))
    if forms == {Pairs}:
        return concat_pairs(cast(list[Pairs], batches))
    if forms in ({TextSpans}, {PickedTexts}) and sum(b.memory() for b in batches) < 1 << 31:
        return cast(Batch, cast(Any, batches[0]).joined(batches))
    if forms == {Repeated}:
        runs = cast(list[Repeated], batches)
        if all(run.value is runs[0].value for run in runs):
            return Repeated(runs[0].value, sum(map(len, runs)))
    if forms - {Rows, Picked}:
        arrays = [batch.native() for batch in batches]
        if all(array is not None and array.type == arrays[0].type for array in arrays):  # type: ignore[union-attr]
            try:
                return Column(pa.concat_arrays(arrays))
            except pa.ArrowInvalid:  # over 2 GB of text
                pass
    return Rows(list(chain.from_iterable(batch.rows() for batch in batches)))


def concat_pairs(batches: Sequence[Pairs]) -> Pairs:
    return Pairs(concat([b.keys for b in batches]), concat([b.values for b in batches]))
