"""Putting dict rows together: the last steps of `select` and of `join(on=)`."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct

from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.tasks import named_twice
from nbmapreduce.formats.tables.convert import dict_batch
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows

LEFT, RIGHT = 0, 1
CLASH_SUFFIX = "_right"


def halves(batch: Batch) -> tuple[Batch, Batch]:
    """Of records that an earlier step has made pairs."""
    pairs = Pairs.of(batch)
    assert pairs is not None
    return pairs.keys, pairs.values


def fields_of(batch: Batch, width: int) -> list[Batch]:
    """What `itemgetter` gave for `width` names, as a batch for each name."""
    if width <= 2:
        return list(halves(batch)) if width == 2 else [batch]
    if isinstance(batch, Column) and codec.is_tuple(batch.array().type):
        return [Column(field) for field in batch.array().flatten()]
    return [Rows(list(field)) for field in zip(*batch.rows(), strict=True)]


def named(names: Sequence[str], batches: Iterable[Batch]) -> Iterator[Batch]:
    """The dict rows whose values `itemgetter(*names)` gave."""
    for batch in filter(len, batches):
        fields = fields_of(batch, len(names))
        columns = [f.array() if isinstance(f, Column) else f.rows() for f in fields]
        yield dict_batch(dict(zip(names, columns, strict=True)), len(batch)).at(batch.origin)


def rows_in_arrow(batches: Iterable[Batch]) -> Iterator[Batch]:
    """`(key, row)` pairs, with even a few rows in Arrow, since a join may repeat each often."""
    for batch in filter(len, batches):
        keys, rows = halves(batch)
        array = rows.native()
        yield batch if array is None else Pairs(keys, Column(array)).at(batch.origin)


def names_in(side: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Of `(key, row)` pairs, one pair: `(None, ((side, a column's name), ...))`."""
    names: dict[Any, None] = {}
    for batch in filter(len, batches):
        rows = halves(batch)[1]
        if (array := _struct(rows)) is not None:
            names |= dict.fromkeys(array.type.names)
        else:
            names |= {name: None for row in rows.rows() for name in _checked(row)}
    yield Rows([(None, tuple((side, name) for name in names))])


def all_names(some: tuple[Any, ...], more: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(some + more))


class _Naming:
    """Names the right side's columns, each the same way in every row."""

    def __init__(self, on: Sequence[str], join: str) -> None:
        self.on, self._join = on, join
        self.left_columns: Container[Any] = ()  # of all the left rows, where the join lists them
        self._given: dict[Any, Any] = {}

    def beside(self, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
        row = dict(left)
        for name, value in right.items():
            if name in self.on:
                continue
            free = name
            while free in row or free in self.left_columns or (free != name and free in right):
                free = f"{free}{CLASH_SUFFIX}"
            if name not in self._given:
                self._given[name] = free
                task().renamed[f"{self._join} {name!r}"] = repr(free)
            if self._given[name] != free:
                raise UsageError(named_twice(repr(name), repr(self._given[name]), repr(free)))
            row[free] = value
        return row


class MergeRows(Struct, frozen=True):
    """Makes one dict of each `(left row, right row)`.

    In an `outer` join each comes paired with the result of `names_in`, since a row that has no
    partner gets None in all of the other side's columns.
    """

    on: Sequence[str]
    outer: bool
    id: str  # tells it from the stage's other joins

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        naming = _Naming(self.on, self.id)
        for batch in filter(len, batches):
            known = []
            if self.outer:
                batch, names = halves(batch)
                known = names.slice(0, 1).rows()[0]
            blanks = [{name: None for side, name in known if side == own} for own in (LEFT, RIGHT)]
            sides, naming.left_columns = halves(batch), blanks[LEFT]
            yield _merged_columns(naming, sides, blanks) or _merged_rows(naming, sides, blanks)


def _merged_columns(
    naming: _Naming, sides: Sequence[Batch], blanks: list[dict[Any, None]]
) -> Batch | None:
    """The fast path of `_merged_rows`, where both sides are in Arrow with all their columns."""
    import pyarrow.compute as pc

    tables = []
    for side, blank in zip(sides, blanks, strict=True):
        array = _struct(side.columnar())
        if array is None or (blank and list(blank) != array.type.names):
            return None
        tables.append(dict(zip(array.type.names, array.flatten(), strict=True)))
    left, right = tables
    for name in naming.on if blanks[LEFT] else ():
        if left[name].type != right[name].type or pa.types.is_nested(left[name].type):
            return None
        left[name] = pc.coalesce(left[name], right[name])
    return dict_batch(naming.beside(left, right), len(sides[LEFT]))


def _merged_rows(naming: _Naming, sides: Sequence[Batch], blanks: list[dict[Any, None]]) -> Batch:
    rows = []
    for left, right in zip(sides[LEFT].rows(), sides[RIGHT].rows(), strict=True):
        if left is None:
            left = blanks[LEFT] | {name: right[name] for name in naming.on}
        rows.append(
            naming.beside(_checked(left), blanks[RIGHT] if right is None else _checked(right))
        )
    return Rows(rows)


def _struct(rows: Batch) -> pa.Array | None:
    in_arrow = isinstance(rows, Column) and codec.is_dict(rows.array().type)
    return rows.array() if in_arrow else None


def _checked(row: Any) -> dict[Any, Any]:
    if not isinstance(row, dict):
        raise UsageError(
            f"join(on=...) takes dict rows, not {brief(row)}. For pairs, leave on out."
        )
    return row
