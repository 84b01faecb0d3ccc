"""Taking a column of tuples, lists, sets or dicts apart, and putting one together."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.merges import Key
from nbmapreduce.records import codec, containers

_SCALARS = {arrow: kind for kind, arrow in codec.SCALAR_TYPES.items()}


class NeedsPython(Exception):
    """Only the function itself can be trusted with these values."""


def require(condition: object) -> None:
    if not condition:
        raise NeedsPython


def type_of(array: pa.Array) -> type:
    """The one Python type of the values."""
    kind = array.type
    require(not array.null_count)
    if container := codec.container_type(kind):
        return container.maker
    tests = [codec.is_tuple, codec.is_list, codec.is_dict, codec.is_numpy, pa.types.is_integer]
    for test, found in zip(tests, (tuple, list, dict, np.ndarray, int), strict=True):
        if test(kind):
            return found
    require(kind in _SCALARS)
    return _SCALARS[kind]


def fields_of(array: pa.Array) -> dict[Key, pa.Array]:
    """Of tuples, of dicts that have the same keys, or of lists that have the same length."""
    kind = type_of(array)
    if kind is list:
        lengths, items = codec.list_lengths(array), array.flatten()
        require(0 < lengths.min() == (width := int(lengths.max())) <= codec.MAX_WIDTH)
        return {i: items.take(pa.array(np.arange(i, len(items), width))) for i in range(width)}
    require(kind is tuple or codec.is_dict(array.type))
    keys = range(array.type.num_fields) if kind is tuple else array.type.names
    require(len(set(keys)) == len(keys) > 0)
    return dict(zip(keys, array.flatten(), strict=True))


def from_fields(kind: type, fields: Mapping[Key, pa.Array]) -> pa.Array:
    arrays = list(fields.values())
    if kind is dict:
        require(all(isinstance(name, str) and name.isprintable() for name in fields))
        return pa.StructArray.from_arrays(arrays, names=list(fields))
    if kind is tuple:
        return codec.tuple_array(arrays)
    lists = _side_by_side(arrays)
    return lists if kind is list else codec.container_array(containers.SET, lists)


def _side_by_side(arrays: Sequence[pa.Array]) -> pa.Array:
    """For each row, the list of its item in every array."""
    require(len({array.type for array in arrays}) == 1)
    rows, width, items = len(arrays[0]), len(arrays), pa.concat_arrays(arrays)
    if width > 1:
        items = items.take(pa.array(np.arange(rows * width).reshape(width, rows).T.ravel()))
    return codec.list_array(np.arange(rows + 1) * width, items)


def contents_of(array: pa.Array) -> tuple[containers.ContainerType, pa.Array]:
    """The type of some sets or dicts, and the list of each one's members or entries."""
    require(not array.null_count)
    if container := codec.container_type(array.type):
        return container, array.field(0)
    require(codec.is_dict(array.type))
    entries = [codec.tuple_array([repeated(k, len(array)), v]) for k, v in fields_of(array).items()]
    return containers.DICT, _side_by_side(entries)


def repeated(value: object, count: int) -> pa.Array:
    one = codec.encode_native([value], transient=True)
    require(one is not None)
    return one.take(pa.array(np.zeros(count, np.int32)))  # type: ignore[union-attr]


def lists_of(lengths: np.ndarray, items: pa.Array) -> pa.Array:
    return codec.list_array(np.concatenate(([0], np.cumsum(lengths))), items)
