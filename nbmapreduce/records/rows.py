"""Dict rows as keys: tuples that group, hash and sort together just when the rows are equal."""

from typing import Any

import pyarrow as pa

from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows
from nbmapreduce.records.grouping import Grouping, first_rows, group_keys, has_plain_values
from nbmapreduce.records.hashing import stable_hash
from nbmapreduce.records.order import order_key

_LIST_TAG = stable_hash(codec.RESERVED + "list")


def rows_as_keys(records: Batch) -> Batch:
    """Each dict as the tuple that `frozen` gives. A batch without dicts is returned itself."""
    if isinstance(records, Pairs):
        return records
    if not isinstance(records, Rows) and (array := records.native()) is not None:
        if not (codec.is_dict(array.type) or codec.is_opaque(array.type)):
            return records
        if codec.is_dict(array.type) and not array.null_count:
            names = sorted(array.type.names)
            fields = [array.field(name) for name in names]
            if all(has_plain_values(field, nulls=True) for field in fields):
                tags = pa.repeat(pa.scalar(_tag(names), pa.int64()), len(array))
                return Column(codec.tuple_array([tags, *fields]))
    rows = records.rows()
    if not any(issubclass(kind, dict) for kind in codec.types_of(rows)):
        return records
    tags_by_names: dict[Any, Any] = {}
    return Rows([frozen(row, tags_by_names) if isinstance(row, dict) else row for row in rows])


def frozen(value: Any, layouts: dict[Any, Any]) -> Any:
    """A dict as `(a tag for its keys, its values in the keys' order...)`, and likewise any list or
    set within. `layouts` remembers the tag and the order for each sequence of keys."""
    if isinstance(value, dict):
        keys = tuple(value)
        if keys not in layouts:
            names = sorted(keys, key=order_key)
            layouts[keys] = _tag(names), names
        tag, names = layouts[keys]
        return (tag, *[frozen(value[name], layouts) for name in names])
    if isinstance(value, list | tuple):
        items = tuple([frozen(item, layouts) for item in value])
        return (_LIST_TAG, *items) if isinstance(value, list) else items
    return frozenset(value) if isinstance(value, set) else value


def _tag(names: list[Any]) -> int:
    return stable_hash((codec.RESERVED, *names))


def group_rows(records: Batch) -> Grouping:
    """`group_keys`, for records that may be dicts. Each group's key is its first record."""
    keys = rows_as_keys(records)
    groups = group_keys(keys)
    if keys is records:
        return groups
    return Grouping(groups.codes, records.take(first_rows(groups.codes, len(groups.keys))))
