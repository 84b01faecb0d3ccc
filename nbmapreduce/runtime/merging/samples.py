"""A few real groups for the trial, held as pickles so that every call gets values of its own."""

import io
import math
import pickle
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from nbmapreduce.records import pickling
from nbmapreduce.records.batch import Batch, Pairs
from nbmapreduce.records.grouping import Grouping, group_keys

SEARCHED_RECORDS = 1024
SEARCHED_GROUPS = 12
FEWEST_VALUES = 4  # the fewest that can be cut both evenly and unevenly
MOST_VALUES = 24  # enough to overflow a top ten
SAMPLE_BYTES = 32_768  # past this, a sample takes no more values and no more groups are searched
# Coarsened floats have exact sums, and at the first width exact squares too.
COARSE_BITS = (20, 40)


class Sample(NamedTuple):
    """Some of one key's values, in their order."""

    pickled_key: bytes
    pickles: tuple[bytes, ...]

    def key(self) -> Any:
        return pickling.loads(self.pickled_key)

    def values(self) -> list[Any]:
        return list(map(pickling.loads, self.pickles))

    @property
    def size(self) -> int:
        return sum(map(len, self.pickles))

    @property
    def is_large(self) -> bool:
        return self.size > FEWEST_VALUES * SAMPLE_BYTES

    def shortened(self, count: int) -> "Sample":
        return self._replace(pickles=self.pickles[:count])

    def repeated(self, times: int) -> "Sample":
        return self._replace(pickles=self.pickles * times)

    def coarsened(self) -> "Sample":
        """With floats so short that their sums are exact, as far as they can stay distinct."""
        for bits in COARSE_BITS:
            pickles = tuple(_coarsened(value, bits) for value in self.values())
            if len(set(pickles)) == len(set(self.pickles)):
                return self._replace(pickles=pickles)
        return self

    def scale(self) -> tuple[float, float]:
        """A small and the largest number that go in, which set the size of rounding errors."""
        numbers = _Numbers()
        numbers.dump(self.shortened(1).values() if self.is_large else self.values())
        sizes = (
            sorted(filter(None, numbers.floats)) or sorted(filter(None, numbers.integers)) or [1]
        )
        return sizes[len(sizes) // 4], sizes[-1]


def some_of(pairs: Pairs) -> tuple[Grouping, Batch]:
    """Groups and values from all over a buffer that is not grouped yet."""
    if len(pairs) > SEARCHED_RECORDS:
        pairs = pairs.take(_spread(len(pairs), SEARCHED_RECORDS))
    return group_keys(pairs.keys), pairs.values


def largest_groups(groups: Grouping, values: Batch, fewest: int) -> Iterator[tuple[Any, Batch]]:
    """Keys that have at least `fewest` values, each with some of them."""
    if fewest == 1 and len(groups.keys) == len(values) > 1:
        # Each key has one value, and repeats of it would hide a range of ranges. Other keys'
        # values can stand in only if they are bare numbers, with no part that belongs to the key.
        others = values.slice(0, min(len(values), MOST_VALUES))
        if all(type(others.slice(i, i + 1).rows()[0]) in (int, float) for i in range(len(others))):
            yield groups.keys.slice(0, 1).rows()[0], others
    codes = np.flatnonzero(groups.sizes >= fewest)
    for code in codes[np.argsort(-groups.sizes[codes], kind="stable")[:SEARCHED_GROUPS]].tolist():
        members = np.flatnonzero(groups.codes == code)
        key = groups.keys.slice(code, code + 1).rows()[0]
        yield key, values.take(members[_spread(len(members), MOST_VALUES)])


def _spread(total: int, count: int) -> np.ndarray:
    """The first positions, where neighbours are likely to share a key, then some up to the last."""
    if total <= count:
        return np.arange(total)
    head = count // 2
    return np.concatenate([np.arange(head), np.linspace(head, total - 1, count - head, dtype=int)])


def samples_of(groups: Iterable[tuple[Any, Batch]], count: int, value_bytes: int) -> list[Sample]:
    """Equal values hide most faults, so varied groups lead. None has a value over `value_bytes`."""
    samples: dict[tuple[bytes, ...], Sample] = {}
    size = varied = 0
    for key, values in groups:
        try:
            pickles = _pickles(values, value_bytes)
            pickled_key = pickling.dumps(key)
        except Exception:  # too large or not picklable, as the other groups are likely to be
            break
        size += sum(map(len, pickles))
        varied += len(set(pickles)) > 1
        # A task may have only one or two of a key's many values, so they stand in for the others.
        repeated = tuple(islice(cycle(pickles), max(len(pickles), FEWEST_VALUES)))
        samples.setdefault(repeated, Sample(pickled_key, repeated))
        if varied == count or size > SAMPLE_BYTES:
            break
    return sorted(samples.values(), key=lambda each: len(set(each.pickles)) == 1)[:count]


def _pickles(values: Batch, value_bytes: int) -> list[bytes]:
    pickles: list[bytes] = []
    size = 0
    for value in values.rows():
        file = _LimitedFile(value_bytes)
        pickling.RecordPickler(file, set()).dump(value)
        pickles.append(file.getvalue())
        size += file.tell()
        if size > SAMPLE_BYTES and len(pickles) >= FEWEST_VALUES:
            break
    return pickles


class _LimitedFile(io.BytesIO):
    """Stops the pickler early in a value that is too large."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise OverflowError
        return super().write(data)


def _is_float(value: Any) -> bool:
    kind = type(value)
    return (
        kind is float
        or isinstance(value, np.floating)
        or (kind is np.ndarray and value.dtype.kind == "f")
    )


class _Numbers(pickling.RecordPickler):
    """Finds the numbers in any value, since pickle offers every part of it to `persistent_id`."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, set())
        self.found: list[Any] = []  # floats and arrays of them, which the pickle refers to
        self.integers: list[int] = []

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is int and value.bit_length() < 64:
            self.integers.append(abs(value))
        if not _is_float(value):
            return None
        self.found.append(value)
        return str(len(self.found) - 1)

    @property
    def floats(self) -> list[float]:
        sizes = (
            abs(each) if type(each) is float else float(np.max(np.abs(each), initial=0))
            for each in self.found
        )
        return list(filter(math.isfinite, sizes))


def _coarsened(value: Any, bits: int) -> bytes:
    numbers = _Numbers()
    numbers.dump(value)

    class Coarsening(pickle.Unpickler):
        def persistent_load(self, position: str) -> Any:
            number = numbers.found[int(position)]
            fraction, exponent = np.frexp(np.asarray(number, np.float64))
            coarse = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits)
            return float(coarse) if type(number) is float else coarse.astype(number.dtype)

    return pickling.dumps(Coarsening(io.BytesIO(numbers.file.getvalue())).load())
