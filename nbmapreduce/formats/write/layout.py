"""What `columns=` and `partition_by=` do to records before a writer sees them."""

import dataclasses
import datetime
import decimal
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import OutputError, UsageError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.hive import NULL_FOLDER, inferred_values
from nbmapreduce.formats.tables.convert import as_fields, repeated_name
from nbmapreduce.formats.tables.inference import missing_as_none, named_fields, plain_value
from nbmapreduce.formats.write.writers import Notes
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Rows, concat
from nbmapreduce.records.coalescing import runs

# A task sorts this much into folders at a time, so it has one file open however many there are.
SORTED_BYTES = 32 * MB
_FOLDER_VALUES = (str, int, float, decimal.Decimal, datetime.date, datetime.time)
# What Hive escapes, what Windows forbids, and what would make a reader pass over the folder.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{}[\]^<>|$+]|^\.|[. ]\Z""")

Names = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()

    @classmethod
    def of(cls, columns: Names, partition_by: Names = None) -> "Layout":
        layout = cls(_names(columns, "columns"), _names(partition_by, "partition_by"))
        if layout.columns and (absent := set(layout.partition_by) - set(layout.columns)):
            raise UsageError(f"partition_by names {min(absent)!r}. Add it to columns= too.")
        return layout

    @property
    def stored_columns(self) -> tuple[str, ...]:
        """Those of `columns` that are in the files, and not in the folders' names."""
        return tuple(name for name in self.columns if name not in self.partition_by)

    def arrange(
        self, batches: Iterable[Batch], notes: Notes
    ) -> Iterator[tuple[str, Iterable[Batch]]]:
        """The batches for each new part, after its folder: "" or such as "year=2024/"."""
        if self.columns:
            batches = (_with_columns(batch, self.columns, notes) for batch in filter(len, batches))
        if not self.partition_by:
            yield "", batches
            return
        compact = (batch.columnar() for batch in filter(len, batches))
        for run in runs(compact, methodcaller("memory"), SORTED_BYTES):
            folders: dict[str, list[Batch]] = {}
            while run:
                for folder, rows in self._by_folder(run.pop(0), notes):
                    folders.setdefault(folder, []).append(rows)
            for folder, pieces in folders.items():
                yield folder, concat(pieces).pieces()

    def _by_folder(self, batch: Batch, notes: Notes) -> Iterator[tuple[str, Batch]]:
        fields = {} if self.columns else notes.fields  # `columns` has noted the records' own
        keys, rest = _without_keys(batch, self.partition_by, fields)
        labels, codes = [], []
        for name, key in zip(self.partition_by, keys, strict=True):
            values, numbers = _distinct(key, name)
            notes.folder_values.setdefault(name, set()).update(
                (type(value).__name__, _text(value)) for value in values if value is not None
            )
            labels.append([_folder(name, value) for value in values])
            codes.append(numbers.astype(np.min_scalar_type(len(values))))  # which sorts faster
        order = np.lexsort(codes)
        ordered, rest = np.stack([numbers[order] for numbers in codes]), rest.take(order)
        starts = [0, *(np.flatnonzero(np.diff(ordered).any(axis=0)) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
            names = (label[code] for label, code in zip(labels, ordered[:, start], strict=True))
            yield "".join(names), rest.slice(start, stop)

    def check(self, notes: Notes) -> None:
        """Refuses a name that no record had, which would be a column of nothing."""
        for name in (*self.columns, *self.partition_by) if notes.records else ():
            if name not in notes.fields:
                raise OutputError(
                    f"No record has the column {name!r}. Theirs are {brief(list(notes.fields))}. "
                    "For dicts, columns= chooses among the keys; rename them with map."
                )

    def notices(self, notes: Notes) -> Iterator[str]:
        for name, values in notes.folder_values.items():
            read_as = inferred_values(name, [text for _, text in values])[0].__name__
            if changed := {kind for kind, _ in values} - {read_as}:
                yield (
                    f"A folder's name has no type, so the {' and '.join(sorted(changed))} values "
                    f"of {name!r} will be read back as {read_as}. To keep them as they are, "
                    "partition by a copy of the column."
                )


def _names(given: Names, option: str) -> tuple[str, ...]:
    if given is None:
        return ()
    ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
    names: tuple[Any, ...] = tuple(given) if ordered else (given,)
    if not names or not all(
        isinstance(name, str) and name.isprintable() and name for name in names
    ):
        raise UsageError(f"{option} is a name or a list of names, not {brief(given)}.")
    if name := repeated_name(names):
        raise UsageError(f"{option} has the name {name!r} twice.")
    return names


def _struct(batch: Batch) -> pa.Array | None:
    """The batch as one Arrow struct of dicts or tuples, if it can be."""
    array = batch.native()
    if array is None or array.null_count:
        return None
    return array if codec.is_dict(array.type) or codec.is_tuple(array.type) else None


def _field(array: pa.Array, name: str) -> pa.Array:
    return array.field(name) if name in array.type.names else pa.nulls(len(array))


def _with_columns(batch: Batch, names: tuple[str, ...], notes: Notes) -> Batch:
    """Dicts with just these keys: chosen from a record's own, or given to its items in order."""
    array = _struct(batch)
    if array is not None and codec.is_dict(array.type):
        notes.fields |= dict.fromkeys(array.type.names)
        return Column(pa.StructArray.from_arrays([_field(array, name) for name in names], names))
    if array is not None and array.type.num_fields == len(names):
        notes.fields |= dict.fromkeys(names)
        return Column(pa.StructArray.from_arrays(array.flatten(), names))
    rows = [_named(record, names) for record in batch.rows()]
    notes.fields |= {name: None for row in rows for name in row}
    return Rows([{name: row.get(name) for name in names} for row in rows])


def _named(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if (fields := named_fields(record)) is not None:
        return _by_text(fields)
    is_row = isinstance(record, tuple) or (isinstance(record, list) and len(names) > 1)
    items = record if is_row else (record,)
    if len(items) != len(names):
        raise OutputError(
            f"columns= has {len(names)} names, but the record {brief(record)} has {len(items)} "
            "items. Give a name for each, or reshape the records with map."
        )
    return dict(zip(names, items, strict=True))


def _by_text(fields: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): value for name, value in fields.items()}
    if len(named) < len(fields):
        raise OutputError(f"Two keys give the column name {repeated_name(list(map(str, fields)))}.")
    return named


def _without_keys(
    batch: Batch, keys: tuple[str, ...], fields: dict[str, None]
) -> tuple[list[Any], Batch]:
    """A column for each key, and dicts of the rest. `fields` gains the names of both."""
    array = _struct(batch)
    if array is not None and codec.is_dict(array.type):
        names, rows = array.type.names, []
    else:
        array, rows = None, list(map(as_fields, batch.rows()))
        names = list({name: None for row in rows for name in row})
        if any(str(name) in keys and name not in keys for name in names):  # such as the key 2024
            rows = list(map(_by_text, rows))
            names = list(map(str, names))
    if not (others := [name for name in names if name not in keys]):
        raise OutputError("partition_by takes every column, which leaves none for the files.")
    fields |= dict.fromkeys(map(str, names))
    if array is not None:
        rest = pa.StructArray.from_arrays(list(map(array.field, others)), others)
        return [_field(array, key) for key in keys], Column(rest)
    kept = [{name: value for name, value in row.items() if name not in keys} for row in rows]
    return [[row.get(key) for row in rows] for key in keys], Rows(kept)


def _distinct(column: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """A column's distinct values, and the number of each row's."""
    if not isinstance(column, list):
        if not pa.types.is_nested(column.type) and column.null_count < len(column):
            encoded = column.dictionary_encode(null_encoding="encode")
            values = [_checked(value, name) for value in codec.decode(encoded.dictionary)]
            return values, codec.to_numpy(encoded.indices)
        column = codec.decode(column)
    # With their types, since 1, 1.0 and True are equal but are spelled differently.
    numbers: dict[tuple[type, Any], int] = {}
    checked = (_checked(value, name) for value in missing_as_none(column))
    codes = [numbers.setdefault((type(value), value), len(numbers)) for value in checked]
    return [value for _, value in numbers], np.array(codes)


def _checked(value: Any, name: str) -> Any:
    value = plain_value(value)
    if value is not None and not isinstance(value, _FOLDER_VALUES):
        raise OutputError(
            f"The column {name!r} holds {brief(value)}, which cannot name a folder. "
            "Partition by text, numbers or dates."
        )
    return value


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _folder(name: str, value: Any) -> str:
    text = NULL_FOLDER if value is None else _escaped(_text(value))
    if value == NULL_FOLDER:
        text = "%5F" + text[1:]
    return f"{_escaped(name)}={text}/"


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)
