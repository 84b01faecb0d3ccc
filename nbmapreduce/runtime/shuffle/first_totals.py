"""`step(zero, value)` for a column of values, after which a known step is only a known merge."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.merges import (
    Constant,
    Display,
    Entries,
    Entry,
    Fields,
    Items,
    KnownMerge,
    Merge,
    Operand,
    Part,
    Path,
    Shape,
    Sorted,
    Whole,
)
from nbmapreduce.records import codec, containers
from nbmapreduce.runtime.shuffle.layouts import (
    NeedsPython,
    contents_of,
    fields_of,
    from_fields,
    lists_of,
    repeated,
    require,
    type_of,
)

_EXACT_IN_FLOAT = 1 << 53


def first_totals(step: KnownMerge, zero: Any, values: pa.Array) -> pa.Array:
    check_shape(values, step.value_shape)
    if step.total_shape:
        check_shape(repeated(zero, 1), step.total_shape)
    return _of_step(step.merge, step.operand, zero, values)


def check_shape(array: pa.Array, shape: Shape) -> None:
    """That the function would find every part that it reads or unpacks."""
    for path, width in shape:
        part = part_of(array, path)
        require(width is None or list(fields_of(part)) == list(range(width)))


def part_of(array: pa.Array, path: Path) -> pa.Array:
    for key in path:
        require(key in (fields := fields_of(array)))
        array = fields[key]
    return array


def _of_step(merge: Merge, operand: Operand, zero: Any, values: pa.Array) -> pa.Array:
    if isinstance(merge, Fields) and isinstance(operand, Display):
        fields = {
            key: _of_step(merge.merges[key], operand.items[key], each, values)
            for key, each in _zeros(merge, zero).items()
        }
        return from_fields(type(zero), fields)
    if isinstance(merge, Entries) and isinstance(operand, Entry):
        container, held = _empty_container(zero), operand.value
        if merge.default == "value":
            array = _evaluated(held, values)
        else:
            array = _of_step(merge.merge, held, default_of(merge, container), values)
        return _single_entries(container, _evaluated(operand.key, values), array)
    return started(merge, zero, _evaluated(operand, values))


def _evaluated(operand: Operand, values: pa.Array) -> pa.Array:
    match operand:
        case Part(path):
            return part_of(values, path)
        case Constant(value):
            return repeated(value, len(values))
        case Display(kind, items):
            return from_fields(kind, {key: _evaluated(item, values) for key, item in items.items()})
        case Entry(key, value):
            return _single_entries(
                containers.DICT, _evaluated(key, values), _evaluated(value, values)
            )


def _single_entries(kind: containers.ContainerType, keys: pa.Array, values: pa.Array) -> pa.Array:
    entries = codec.tuple_array([keys, values])
    return codec.container_array(kind, codec.list_array(np.arange(len(keys) + 1), entries))


def _zeros(merge: Fields, zero: Any) -> dict[Any, Any]:
    require(type(zero) in (tuple, list, dict))
    zeros = zero if type(zero) is dict else dict(enumerate(zero))
    require(zeros.keys() == merge.merges.keys())
    return zeros


def _empty_container(zero: Any) -> containers.ContainerType:
    container = containers.common_type([zero])
    if container is None or zero:
        raise NeedsPython
    return container


def default_of(merge: Entries, container: containers.ContainerType) -> Any:
    if isinstance(merge.default, Constant):
        return merge.default.value
    require(container.factory or container.maker is Counter)  # a plain dict raises KeyError
    return container.factory() if container.factory else 0


def started(merge: Merge, zero: Any, array: pa.Array) -> pa.Array:
    """Each value merged into `zero`, which must count the same however often it is merged in.

    It is the very array that was given if no value changes.
    """
    if merge == Whole("last"):
        return array
    kind = type_of(array)
    require(not isinstance(merge, Sorted))
    if isinstance(merge, Items):
        require(merge.types == (kind,))
        merge = Fields(dict.fromkeys(fields_of(array), merge.merge), None, complete=True)
    if isinstance(merge, Fields):
        fields, zeros = fields_of(array), _zeros(merge, zero)
        require(kind is type(zero) and list(fields) == list(zeros))
        require(all(started(merge.merges[k], zeros[k], f) is f for k, f in fields.items()))
        return array
    action = merge.action if isinstance(merge, Whole) else "update"
    if type(zero) in (int, float) and kind in (int, float, bool):
        return _started_numbers(action, zero, array)
    if type(zero) is np.ndarray and kind is np.ndarray and action == "add":
        stacked = codec.stacked_of(array)
        require((zero.dtype, zero.shape) == (stacked.dtype, stacked.shape[1:]) and not zero.any())
        return codec.numpy_array(zero + stacked)
    if type(zero) in (list, str):
        require(kind is type(zero) and not zero and action in ("add", "extend"))
        return array
    container = _empty_container(zero)
    require(action in ("add", "or", "update"))
    if kind is list and merge in (Whole("update"), Whole("update", (set,))):
        if container.maker is Counter:
            items = array.flatten()
            entries = codec.tuple_array([items, repeated(1, len(items))])
            array = lists_of(codec.list_lengths(array), entries)
        require(container.maker in (set, Counter))
        return codec.container_array(container, array)
    given, lists = contents_of(array)
    if isinstance(merge, Entries):  # with a dict of its own to start from, every key is new
        require(issubclass(container.maker, dict) and issubclass(given.maker, dict))
    if given == container:
        return array
    require(action == "update" and issubclass(container.maker, dict) and issubclass(kind, dict))
    return codec.container_array(container, lists)


def _started_numbers(action: str, zero: float, array: pa.Array) -> pa.Array:
    values = codec.to_numpy(array)
    if action == "add":
        require(zero == 0)
        if type(zero) is int and values.dtype.kind != "f":
            return array.cast(pa.int64()) if values.dtype == bool else array
        is_float = values.dtype.kind == "f"
        return array if is_float and values.all() else pa.array(values.astype(float) + zero)
    require(action in ("min", "max") and values.dtype != bool)
    require(type(zero) is float or abs(zero) < _EXACT_IN_FLOAT)
    least, greatest = values.min().item(), values.max().item()
    if least > zero if action == "max" else greatest < zero:
        return array
    require(type(zero) is type(least) and values.dtype.itemsize == 8)
    if type(zero) is int and zero == (least if action == "max" else greatest):
        return array
    return pa.array(np.where(values > zero if action == "max" else values < zero, values, zero))
