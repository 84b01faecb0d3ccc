"""The exact codec between Python values and one Arrow array.

An array means what `to_pylist` gives, apart from maps, which are dicts, and structs with reserved
field names. One kind holds tuples, and one a pickle of each value that Arrow would not give back
exactly. Two more exist only within a job, and are pickled for storage: NumPy values of one shape
and dtype, and sets or dicts as lists of their members or entries.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise, repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.records import containers, pickling
from nbmapreduce.records.containers import ContainerType

RESERVED = "\x1f"
PICKLE_FIELD = RESERVED + "pickle"
NUMPY_FIELD = RESERVED + "numpy"
STACKED_DTYPES = frozenset(map(np.dtype, (np.float64, np.int64, np.bool_)))
STACKED_KINDS = frozenset([np.ndarray, np.float64, np.int64, np.bool_])
MAX_STACKED = 4096  # items in each NumPy array. Calls on a larger one cost little beside its data
MAX_DEPTH = 8  # deeper values are pickled, which also ends the walk of a cyclic one
MAX_WIDTH = 256  # wider tuples and dicts are data rather than rows
SCALAR_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    bool: pa.bool_(),
}
NoneType = type(None)
_NUMPY_TYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}


def tuple_array(fields: Sequence[pa.Array], mask: pa.Array | None = None) -> pa.Array:
    names = [f"{RESERVED}{position}" for position in range(len(fields))]
    return pa.StructArray.from_arrays(list(fields), names=names, mask=mask)


def is_tuple(kind: pa.DataType) -> bool:
    return _first_field(kind) == RESERVED + "0"


def is_pickled(kind: pa.DataType) -> bool:
    return _first_field(kind) == PICKLE_FIELD


def is_numpy(kind: pa.DataType) -> bool:
    return _first_field(kind) == NUMPY_FIELD


def container_type(kind: pa.DataType) -> ContainerType | None:
    name = _first_field(kind)
    return containers.BY_NAME.get(name[1:]) if name.startswith(RESERVED) else None


def container_array(kind: ContainerType, lists: pa.Array) -> pa.Array:
    """Sets from lists that may name a member twice, or dicts from lists of (key, value) tuples."""
    return pa.StructArray.from_arrays([lists], names=[RESERVED + kind.name])


def is_transient(kind: pa.DataType) -> bool:
    """Whether it is a struct that is no part of the stored format."""
    return is_numpy(kind) or container_type(kind) is not None


def is_opaque(kind: pa.DataType) -> bool:
    """Whether it is a struct that only `decode` can make sense of."""
    return is_pickled(kind) or is_transient(kind)


def stack(values: Sequence[Any]) -> np.ndarray | None:
    """Small NumPy arrays or scalars of one shape and dtype, as one array with a leading axis."""
    kinds = types_of(values)
    if len(kinds) != 1 or not kinds <= STACKED_KINDS:
        return None
    if kinds == {np.ndarray}:
        # NumPy adds up the items of an array with gaps in another order, and rounds differently.
        forms = set(map(attrgetter("dtype", "shape", "flags.c_contiguous"), values))
        dtype, shape, contiguous = forms.pop()
        if forms or not (shape and contiguous and can_stack(dtype, shape)):
            return None
    return np.array(values)


def can_stack(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    return dtype in STACKED_DTYPES and 0 < math.prod(shape) <= MAX_STACKED


def numpy_array(stacked: np.ndarray) -> pa.Array:
    """Row i is `stacked[i]`: a NumPy array, or a NumPy scalar if there is only one axis."""
    array = pa.array(np.ascontiguousarray(stacked).ravel())
    for width in reversed(stacked.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, width)
    return pa.StructArray.from_arrays([array], names=[NUMPY_FIELD])


def stacked_of(array: pa.Array) -> np.ndarray:
    """The inverse of `numpy_array`, for an array without nulls. Not to be changed."""
    items, shape = array.field(0), [len(array)]
    while pa.types.is_fixed_size_list(items.type):
        shape.append(items.type.list_size)
        items = items.flatten()
    return to_numpy(items).reshape(shape)


def unstack(stacked: np.ndarray) -> list[Any]:
    """Each row as an array that owns its data, or as a scalar."""
    return list(stacked if stacked.ndim == 1 else map(np.ndarray.copy, stacked))


def types_within(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type itself, and those of its fields at any depth."""
    yield kind
    for position in range(kind.num_fields):
        yield from types_within(kind.field(position).type)


def has_pickles(kind: pa.DataType) -> bool:
    return any(map(is_pickled, types_within(kind)))


def is_dict(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not _first_field(kind).startswith(RESERVED)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _first_field(kind: pa.DataType) -> str:
    return kind.field(0).name if pa.types.is_struct(kind) and kind.num_fields else ""


def types_of(values: Sequence[Any]) -> set[type]:
    kinds = list(map(type, values))
    # Counting compares by identity first, which is quicker than hashing each type.
    return set(kinds[:1] if kinds and kinds.count(kinds[0]) == len(kinds) else kinds)


_Otherwise = Callable[[Sequence[Any], int], pa.Array]  # for values that Arrow has no type for


class _Inexact(Exception):
    """Some value has no exact Arrow form."""


def encode(values: Sequence[Any], tokens: set[str] | None = None) -> pa.Array:
    """Any picklable values. Only the columns that need it are pickled.

    `tokens` gathers the classes and modules that the pickles need, as in `pickling.dumps`.
    """
    return _encode(values, 0, partial(_as_pickles, tokens))


def encode_native(values: Sequence[Any], transient: bool = False) -> pa.Array | None:
    """The values without any pickle, or None if that would not be exact."""
    try:
        return _encode(values, 0, _as_transient if transient else _refuse)
    except _Inexact:
        return None


def _encode(values: Sequence[Any], depth: int, otherwise: _Otherwise) -> pa.Array:
    try:
        return _encode_typed(values, depth, otherwise)
    except _Inexact:
        pass
    return otherwise(values, depth)


def _refuse(values: Sequence[Any], depth: int) -> pa.Array:
    raise _Inexact


def _as_pickles(tokens: set[str] | None, values: Sequence[Any], depth: int) -> pa.Array:
    blobs = pa.array(pickling.dumps_each(values, tokens=tokens), pa.large_binary())
    return pa.StructArray.from_arrays([blobs], names=[PICKLE_FIELD])


def _as_transient(values: Sequence[Any], depth: int) -> pa.Array:
    if (stacked := stack(values)) is not None:
        return numpy_array(stacked)
    kind = containers.common_type(values) if len(types_of(values)) == 1 else None
    if kind is None or depth > MAX_DEPTH:
        raise _Inexact
    items = _encode(list(chain.from_iterable(values)), depth + 1, _as_transient)
    if has_nan(items):  # containers tell NaNs apart by their identity
        raise _Inexact
    if issubclass(kind.maker, dict):
        held = list(chain.from_iterable(map(dict.values, values)))
        items = tuple_array([items, _encode(held, depth + 1, _as_transient)])
    return container_array(kind, list_array(_offsets(values), items))


def _offsets(values: Sequence[Any]) -> np.ndarray:
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
    return offsets


def _encode_typed(values: Sequence[Any], depth: int, otherwise: _Otherwise) -> pa.Array:
    kinds = types_of(values)
    nullable = NoneType in kinds
    kinds.discard(NoneType)
    if not kinds:
        return pa.nulls(len(values))
    kind = kinds.pop()
    if kinds or depth > MAX_DEPTH:
        raise _Inexact
    if kind in SCALAR_TYPES:
        try:
            # Counting jobs give the same number for every record, and `count` sees that at once.
            if kind is int and values[0] is values[-1] and values.count(values[0]) == len(values):
                return pa.repeat(pa.scalar(values[0], pa.int64()), len(values))
            array = pa.array(values, SCALAR_TYPES[kind])
        except (OverflowError, UnicodeEncodeError, pa.ArrowException):
            raise _Inexact from None
        if isinstance(array, pa.ChunkedArray):  # over 2 GB
            raise _Inexact
        return array
    if kind not in (tuple, list, dict):
        raise _Inexact
    present = [value for value in values if value is not None] if nullable else values
    array = _encode_containers(kind, present, depth + 1, otherwise)
    if nullable:
        missing = np.array([value is None for value in values], bool)
        array = array.take(pa.array(np.cumsum(~missing) - 1, mask=missing))
    return array


def _encode_containers(
    kind: type, values: Sequence[Any], depth: int, otherwise: _Otherwise
) -> pa.Array:
    if kind is list:
        items = _encode(list(chain.from_iterable(values)), depth, otherwise)
        return list_array(_offsets(values), items)
    width = len(values[0])
    if not 0 < width <= MAX_WIDTH or set(map(len, values)) != {width}:
        raise _Inexact
    if kind is tuple:
        return tuple_array(_encode_fields(values, range(width), depth, otherwise))
    names = list(values[0])
    keys = list(chain.from_iterable(values))
    if set(map(type, keys)) != {str} or keys != names * len(values):
        raise _Inexact
    if not all(name.isprintable() for name in names):
        raise _Inexact
    return pa.StructArray.from_arrays(_encode_fields(values, names, depth, otherwise), names=names)


def _encode_fields(
    values: Sequence[Any], keys: Sequence[Any], depth: int, otherwise: _Otherwise
) -> list[pa.Array]:
    return [_encode(list(map(itemgetter(key), values)), depth, otherwise) for key in keys]


def list_array(offsets: np.ndarray, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets.astype(np.int32)), items)


def list_lengths(lists: pa.Array) -> np.ndarray:
    return np.diff(to_numpy(lists.offsets)).astype(np.int64)


def has_nan(array: pa.Array) -> bool:
    floats = any(map(pa.types.is_floating, types_within(array.type)))
    return floats and not array.equals(pa.concat_arrays([array]))  # an array always equals itself


def to_numpy(array: pa.Array) -> np.ndarray:
    """Numbers or bools without nulls, not to be changed. `Array.to_numpy` would import pandas."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    # NumPy takes its fast loops only for its own dtype objects, not for equal ones.
    dtype = _NUMPY_TYPES[array.type]
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def text_scalar(value: str) -> pa.Scalar:
    """With its type: inferring one makes pyarrow import pandas, which takes a second."""
    return pa.scalar(value, pa.string())


def text_array(offsets: np.ndarray, data: Any) -> pa.Array:
    """A string array over these bytes, which are neither copied nor checked."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def text_of_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """A string array of copies of these spans, which may overlap."""
    # Arrow copies every second value of an array whose others, the gaps, it never reads.
    offsets = np.empty(2 * len(starts) + 2, np.int32)
    offsets[0], offsets[-1] = 0, min(2 * (ends.sum() - starts.sum()), len(data))
    offsets[1:-1:2], offsets[2:-1:2] = starts, ends
    wanted = pa.array(np.arange(1, 2 * len(starts), 2, dtype=np.int32))
    return text_array(offsets, data).take(wanted)


def kept_bytes(data: np.ndarray, kept: np.ndarray) -> pa.Buffer:
    """`data[kept]`, which Arrow does faster."""
    bits = pa.py_buffer(np.packbits(kept, bitorder="little"))
    mask = pa.Array.from_buffers(pa.bool_(), len(data), [None, bits])
    return pa.array(data).filter(mask).buffers()[1]


def text_offsets(array: pa.Array) -> np.ndarray:
    """Where a string array's values start and end in its data. A slice's need not start at 0."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def _has_nested_keys(kind: pa.DataType) -> bool:
    """Whether it is a map whose keys no dict can have, and which so stays a list of pairs."""
    return bool(pa.types.is_map(kind) and pa.types.is_nested(kind.key_type))


def decode(array: pa.Array) -> list[Any]:
    """Fresh Python values."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return decode(array.dictionary_decode())
    description = str(kind)
    if RESERVED not in description:
        if "[ns" in description:
            with suppress(ImportError):
                import pandas  # noqa: F401 - pyarrow needs its Timestamp for nanoseconds
        as_dicts = "map<" in description and not any(map(_has_nested_keys, types_within(kind)))
        # Parquet's rule for a key that is repeated in a map is that its last value holds.
        values: list[Any] = array.to_pylist(maps_as_pydicts="lossy" if as_dicts else None)
        return values
    if array.null_count:
        present = iter(decode(array.drop_null()))
        return [next(present) if valid else None for valid in array.is_valid().to_pylist()]
    if is_pickled(kind):
        return list(map(pickling.loads, array.field(0).to_pylist()))
    if is_numpy(kind):
        return unstack(stacked_of(array))
    if container := container_type(kind):
        lists = array.field(0)
        return container.filled(decode(lists.flatten()), list_lengths(lists).tolist())
    if is_list(kind):
        offsets, items = to_numpy(array.offsets), decode(array.flatten())
        return [items[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]
    rows = zip(*(decode(array.field(i)) for i in range(kind.num_fields)), strict=True)
    return list(rows if is_tuple(kind) else map(dict, map(zip, repeat(kind.names), rows)))
