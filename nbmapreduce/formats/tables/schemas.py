"""One schema for many batches: the one that all of their records would have had in one batch."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.tables.inference import mixed, position_names
from nbmapreduce.records import codec


def unify(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The union of the columns, each in a type that holds all of its values."""
    if schemas and all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    return pa.schema(_common_fields("", chain.from_iterable(schemas)))


def _common_fields(prefix: str, fields: Iterable[pa.Field]) -> list[pa.Field]:
    kinds: dict[str, list[pa.DataType]] = {}
    for field in fields:
        kinds.setdefault(field.name, []).append(field.type)
    return [pa.field(name, _common(prefix + _shown(name), each)) for name, each in kinds.items()]


def _common(name: str, given: Iterable[pa.DataType]) -> pa.DataType:
    kinds = [kind for kind in dict.fromkeys(given) if kind != pa.null()]
    if len(kinds) < 2:
        return kinds[0] if kinds else pa.null()
    fields = [kind.field(number) for kind in kinds for number in range(kind.num_fields)]
    are_alike = all(map(codec.is_tuple, kinds)) and len({kind.num_fields for kind in kinds}) == 1
    if are_alike or all(map(codec.is_dict, kinds)):
        return pa.struct(_common_fields(f"{name}.", fields))
    if all(codec.is_tuple(kind) or _is_list(kind) for kind in kinds):
        make = pa.large_list if any(map(pa.types.is_large_list, kinds)) else pa.list_
        return make(_common(name, (field.type for field in fields)))
    if all(map(pa.types.is_map, kinds)):
        keys, items = zip(*((kind.key_type, kind.item_type) for kind in kinds), strict=True)
        return pa.map_(_common(name, keys), _common(name, items))
    return _common_scalar(name, kinds)


def _common_scalar(name: str, kinds: list[pa.DataType]) -> pa.DataType:
    families = {_family(kind) for kind in kinds}
    for pair in ({"text", "bytes"}, {"floats", "decimals"}, {"tuples", "dicts"}):
        if pair <= families:  # Arrow would merge these, and change the values
            raise mixed(name, " and ".join(sorted(pair)))
    zone = next(filter(None, (getattr(kind, "tz", None) for kind in kinds)), None)

    def moved(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_integer(kind) and "decimals" in families:
            return pa.decimal128(20)  # Arrow would choose too few digits
        return pa.timestamp(kind.unit, zone) if getattr(kind, "tz", None) else kind

    try:
        schemas = [pa.schema([(name, exported_type(moved(kind)))]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException as error:
        raise UsageError(
            f"A table's column has one type, but these records differ. {error}. "
            "Convert the values first, for example with str."
        ) from None


def _family(kind: pa.DataType) -> str | None:
    if kind in (pa.string(), pa.large_string()):
        return "text"
    if kind in (pa.binary(), pa.large_binary()):
        return "bytes"
    if pa.types.is_struct(kind):
        return "tuples" if codec.is_tuple(kind) else "dicts"
    if pa.types.is_floating(kind):
        return "floats"
    return "decimals" if pa.types.is_decimal(kind) else None


def _is_list(kind: pa.DataType) -> bool:
    return codec.is_list(kind) or bool(pa.types.is_fixed_size_list(kind))


def _shown(name: str) -> str:
    """The name that other programs see for a field, which may be one of a tuple's."""
    place = name.removeprefix(codec.RESERVED)
    return position_names(int(place) + 1)[-1] if place != name and place.isdecimal() else name


def _has_tuple(kind: pa.DataType) -> bool:
    return any(map(codec.is_tuple, codec.types_within(kind)))


def exported_type(kind: pa.DataType) -> pa.DataType:
    if not _has_tuple(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct((_shown(field.name), exported_type(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(exported_type(kind.key_type), exported_type(kind.item_type))
    make = pa.list_ if pa.types.is_list(kind) else pa.large_list
    return make(exported_type(kind.value_type))


def exported(schema: pa.Schema) -> pa.Schema:
    """As other programs get it, with a tuple's fields named `column_1`, `column_2`, ..."""
    if not any(map(_has_tuple, schema.types)):
        return schema
    return pa.schema(field.with_type(exported_type(field.type)) for field in schema)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a schema from `unify`, which may have been `exported`."""
    if table.schema == schema:
        return table
    columns = []
    present = set(table.schema.names)
    for field in schema:
        if field.name not in present:
            columns.append(pa.nulls(table.num_rows, field.type))
            continue
        try:
            chunks = [_cast(chunk, field.type) for chunk in table.column(field.name).chunks]
        except pa.ArrowException as error:
            raise mixed(field.name, f"values that {field.type} cannot hold ({error})") from None
        columns.append(pa.chunked_array(chunks, field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's cast, which alone neither renames a tuple's fields nor makes a list of them."""
    own = array.type
    if own == kind:
        return array
    if pa.types.is_struct(own):
        mask = array.is_null() if array.null_count else None
        if _is_list(kind):
            items = pa.concat_arrays([_cast(each, kind.value_type) for each in array.flatten()])
            rows = np.flatnonzero(codec.to_numpy(array.is_valid()))  # a null list has no items
            order = rows[:, None] + np.arange(own.num_fields) * len(array)
            offsets = np.searchsorted(rows, np.arange(len(array) + 1)) * own.num_fields
            items = items.take(order.ravel())
            return pa.LargeListArray.from_arrays(offsets, items, mask=mask).cast(kind)
        fields = dict(zip(map(_shown, own.names), array.flatten(), strict=True))
        absent = pa.nulls(len(array))
        arrays = [_cast(fields.get(_shown(field.name), absent), field.type) for field in kind]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=mask)
    if own == pa.null():
        return pa.nulls(len(array), kind)
    if pa.types.is_map(own) or codec.is_list(own):
        items = _cast(array.values, kind.field(0).type)
        make = pa.list_ if pa.types.is_list(own) else pa.large_list
        layout = kind if pa.types.is_map(own) else make(items.type)
        buffers = array.buffers()[:2]
        array = pa.Array.from_buffers(layout, len(array), buffers, -1, array.offset, [items])
    return array.cast(kind)
