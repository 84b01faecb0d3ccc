"""Known merges, computed for all groups at once wherever that gives Python's answer.

Each item of a list, set or dict is handled once, however often the function would have copied it.
"""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.merges import Entries, Fields, Items, KnownMerge, Merge, Sorted, Whole
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, Repeated
from nbmapreduce.records.grouping import (
    Grouping,
    compacted,
    first_rows,
    has_plain_values,
    joined_codes,
    key_codes,
    stable_order,
)
from nbmapreduce.records.order import Order, ranks, sort_columns
from nbmapreduce.runtime.shuffle.first_totals import (
    check_shape,
    default_of,
    first_totals,
    part_of,
    started,
)
from nbmapreduce.runtime.shuffle.layouts import (
    NeedsPython,
    contents_of,
    fields_of,
    from_fields,
    lists_of,
    require,
    type_of,
)

_UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_INT64 = np.iinfo(np.int64)
_REFUSALS = (NeedsPython, pa.ArrowException)  # Arrow's, for over 2 GB in one array


def aggregate(known: KnownMerge, groups: Grouping, array: pa.Array | None) -> pa.Array | None:
    """Each group's values, merged. None if only Python can be trusted with these values."""
    if array is None:
        return None
    try:
        check_shape(array, known.total_shape | known.value_shape)
        return _merged(known.merge, groups, array)
    except _REFUSALS:
        return None


def accumulate(
    step: KnownMerge, zero: Any, groups: Grouping, array: pa.Array | None
) -> pa.Array | None:
    """Like `aggregate`, where each group starts from `zero` and takes its values by `step`."""
    if array is None:
        return None
    try:
        return _merged(step.merge, groups, first_totals(step, zero, array))
    except _REFUSALS:
        return None


def _merged(merge: Merge, groups: Grouping, array: pa.Array) -> pa.Array:
    if not len(array):
        return array
    if merge == Whole("first"):
        return array.take(pa.array(first_rows(groups.codes, len(groups.keys))))
    if merge == Whole("last"):
        from_end = first_rows(groups.codes[::-1], len(groups.keys))
        return array.take(pa.array(len(array) - 1 - from_end))
    kind = type_of(array)
    require(merge.types is None or kind in merge.types)
    if isinstance(merge, Items):
        merge = Fields(dict.fromkeys(fields_of(array), merge.merge), None, complete=True)
    if isinstance(merge, Fields):
        fields = fields_of(array)
        require(merge.merges.keys() <= fields.keys())
        require(not merge.complete or list(fields) == list(merge.merges))
        merges = {key: merge.merges.get(key, Whole("first")) for key in fields}
        return from_fields(kind, {key: _merged(merges[key], groups, fields[key]) for key in fields})
    if isinstance(merge, Entries):
        return _dicts(merge, groups, array)
    if isinstance(merge, Sorted):
        return _sorted_lists(merge, groups, array)
    match merge.action:
        case "add" | "min" | "max" if kind in (int, float):
            return _numbers(merge.action, groups, array)
        case "min" | "max":
            return _extremes(merge.action, groups, array)
        case "or" if kind is bool:
            return _extremes("max", groups, array)
        case "add" if kind is bool and groups.sizes.min() > 1:  # a group of one keeps its bool
            return _numbers("add", groups, array.cast(pa.int8()))
        case "add" if kind is np.ndarray:
            return _numpy_sums(groups, codec.stacked_of(array))
        case "add" if kind is str:
            texts = array.take(pa.array(groups.order()))
            offsets = codec.text_offsets(texts)[groups.offsets()]
            return codec.text_array(offsets, texts.buffers()[2] or b"")
        case "add" | "extend" if kind is list:
            lists = array.take(pa.array(groups.order()))
            return codec.list_array(codec.to_numpy(lists.offsets)[groups.offsets()], lists.values)
        case "or" | "update" if kind is set or (kind is frozenset and merge.action == "or"):
            container, lists = contents_of(array)
            members = lists.flatten()
            _, firsts, lengths = _distinct(groups, lists, members)
            return codec.container_array(container, lists_of(lengths, members.take(firsts)))
        case "and" if kind in (set, frozenset):
            return _intersections(groups, array)
        case "add" | "or" | "update" if kind is Counter:
            counts = _entries(contents_of(array)[1])[1]
            if merge.action != "update" and len(counts):  # these drop what is not positive
                require(type_of(counts) in (int, float) and codec.to_numpy(counts).min() > 0)
            inner = Whole("max" if merge.action == "or" else "add", (int, float))
            return _dicts(Entries(inner, None, "own"), groups, array)
        case "or" | "update" if issubclass(kind, dict):
            return _dicts(Entries(Whole("last"), None, "value"), groups, array)
    raise NeedsPython


def _numbers(action: str, groups: Grouping, array: pa.Array) -> pa.Array:
    values = codec.to_numpy(array)
    if pa.types.is_integer(array.type):
        _check_range(values, len(values) if action == "add" else 1)
        start = {"add": 0, "min": _INT64.max, "max": _INT64.min}[action]
        totals = np.full(len(groups.keys), start, np.int64)
    elif action != "add" and (np.isnan(values).any() or np.signbit(values[values == 0]).any()):
        return _extremes(action, groups, array)  # which of two zeros stays depends on their order
    else:
        totals = np.full(len(groups.keys), {"add": -0.0, "min": np.inf, "max": -np.inf}[action])
    with np.errstate(all="ignore"):
        _UFUNCS[action].at(totals, groups.codes, values.astype(totals.dtype, copy=False))
    return pa.array(totals)


def _check_range(integers: np.ndarray, terms: int) -> None:
    require(max(int(integers.max()), -int(integers.min())) * terms <= _INT64.max)


def _extremes(action: str, groups: Grouping, array: pa.Array) -> pa.Array:
    """The first of each group's least or greatest values."""
    found = ranks(array)
    require(found)
    codes = found[0].astype(np.int64, copy=False)  # type: ignore[index]
    best = codec.to_numpy(_numbers(action, groups, pa.array(codes)))
    winners = np.flatnonzero(codes == best.take(groups.codes))
    return array.take(pa.array(winners[first_rows(groups.codes[winners], len(best))]))


def _numpy_sums(groups: Grouping, stacked: np.ndarray) -> pa.Array:
    """Where NumPy would warn, of an overflow or an infinity, it is left to."""
    require(stacked.dtype != bool)
    if stacked.dtype.kind == "i":
        _check_range(stacked, len(stacked))
    width = stacked[0].size
    totals = np.full(len(groups.keys) * width, -0.0).astype(stacked.dtype)
    places = groups.codes.astype(np.intp)[:, None] * width + np.arange(width)
    with np.errstate(all="ignore"):
        np.add.at(totals, places.ravel(), stacked.ravel())
    require(np.isfinite(totals).all())
    return codec.numpy_array(totals.reshape(-1, *stacked.shape[1:]))


def _sorted_lists(merge: Sorted, groups: Grouping, lists: pa.Array) -> pa.Array:
    items, owners = lists.flatten(), np.repeat(groups.codes, codec.list_lengths(lists))
    require(len(items) and sort_columns(keys := part_of(items, merge.key)))
    order = Order().argsort(Column(keys), merge.reverse)
    alone = groups.sizes == 1  # such a list never meets the function, and stays as it is
    if alone.any():
        stays = alone.take(owners)
        order = np.concatenate([np.flatnonzero(stays), order[~stays[order]]])
    order = order[stable_order(owners[order])]
    held = np.bincount(owners, minlength=len(alone))
    kept = held if merge.count is None else np.where(alone, held, np.minimum(held, merge.count))
    places = np.arange(kept.sum()) + np.repeat(np.cumsum(held - kept) - (held - kept), kept)
    return lists_of(kept, items.take(pa.array(order[places])))


def _intersections(groups: Grouping, array: pa.Array) -> pa.Array:
    container, lists = contents_of(array)
    members = lists.flatten()
    # Of 0.0 and -0.0, Python keeps the one in the smaller set.
    require(not any(map(pa.types.is_floating, codec.types_within(members.type))))
    distinct, firsts, _ = _distinct(groups, lists, members)
    sets = np.repeat(np.arange(len(lists)), codec.list_lengths(lists))
    # A list may name a member twice, so it is the sets that hold a member which are counted.
    order = distinct.order()
    codes, holders = distinct.codes[order], sets[order]
    is_new = (np.diff(codes, prepend=-1) != 0) | (np.diff(holders, prepend=-1) != 0)
    counts = np.bincount(codes[is_new], minlength=len(firsts))
    rows = codec.to_numpy(firsts)
    owners = groups.codes[sets[rows]]
    common = counts[distinct.codes[rows]] == groups.sizes[owners]
    lengths = np.bincount(owners[common], minlength=len(groups.keys))
    return codec.container_array(container, lists_of(lengths, members.take(pa.array(rows[common]))))


def _entries(lists: pa.Array) -> list[pa.Array]:
    entries = lists.flatten()
    return list(entries.flatten()) if codec.is_tuple(entries.type) else [entries, entries]


def _dicts(merge: Entries, groups: Grouping, array: pa.Array) -> pa.Array:
    container, lists = contents_of(array)
    keys, values = _entries(lists)
    if len(values) and merge.default != "value":
        # The keys of a group's first dict never meet the default, so it must change nothing.
        require(started(merge.merge, default_of(merge, container), values) is values)
    entries, firsts, lengths = _distinct(groups, lists, keys)
    totals = _merged(merge.merge, entries, values)
    order = pa.array(entries.codes[codec.to_numpy(firsts)])
    merged = codec.tuple_array([keys.take(firsts), totals.take(order)])
    return codec.container_array(container, lists_of(lengths, merged))


def _distinct(
    groups: Grouping, lists: pa.Array, keys: pa.Array
) -> tuple[Grouping, pa.Array, np.ndarray]:
    """The keys of all lists, grouped by their list's group and by their own value.

    Also where each such key first occurs, group by group in that order, and how many a group has.
    """
    require(has_plain_values(keys, nulls=True) and not codec.has_nan(keys))
    owners = np.repeat(groups.codes, codec.list_lengths(lists))
    codes, count = compacted(*joined_codes([(owners, len(groups.keys)), key_codes(keys)]))
    firsts = np.sort(first_rows(codes, count))
    owners = owners[firsts]
    lengths = np.bincount(owners, minlength=len(groups.keys))
    return Grouping(codes, Repeated(None, count)), pa.array(firsts[stable_order(owners)]), lengths
