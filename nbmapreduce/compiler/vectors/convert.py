"""Moving between forms: vectors from pieces, vectors from batches, and batches from vectors."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.arrays import Arrays, check_size
from nbmapreduce.compiler.vectors.keyed import Dicts, Keyed, Sets, Tuples
from nbmapreduce.compiler.vectors.lazy import Objects, Stored, has_nan
from nbmapreduce.compiler.vectors.letters import Letters, letters_of
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.unmade import Unmade
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    MAX_ITEMS,
    MAX_TEXT,
    SCALARS,
    Constant,
    Indexes,
    Numbers,
    Taken,
    Texts,
    Vector,
    is_constant,
)
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, PickedTexts, Repeated, Rows
from nbmapreduce.records.grouping import MANY

Piece = tuple[Indexes, Vector]  # some rows, and their values


def from_batch(batch: Batch) -> Vector:
    if isinstance(batch, Pairs):
        return Records([from_batch(batch.keys), from_batch(batch.values)], None, len(batch))
    if isinstance(batch, Unmade):
        return batch.vector()
    if isinstance(batch, Repeated):
        return Constant(batch.value, len(batch))
    return Stored(batch.array()) if isinstance(batch, Column) else Objects(batch.rows())


def to_batch(vector: Vector, columnar: bool, may_count: bool = True) -> Batch:
    """Python objects stay as they are unless Arrow is wanted and is already at hand.

    If it `may_count`, as whole records may, the 1 of each `(key, 1)` is not written out.
    """
    if not columnar and vector.boxed and not isinstance(vector, Constant):
        return Rows(vector.objects())
    if isinstance(vector, Spans):
        return vector.batch()
    if type(vector) is Taken and vector.kind is str and vector.copy is None and vector.size >= MANY:
        return _uncopied_batch(vector)
    if not isinstance(vector, Stored):
        vector = vector.resolve()
    if isinstance(vector, Records) and vector.keys is None and len(vector.fields) == 2:
        keys, values = vector.fields
        if may_count and isinstance(values, Constant) and values.kind is int:
            return Pairs(to_batch(keys, columnar, False), Repeated(values.value, values.size))
        instances = values.resolve() if columnar and values.kind is not str else None
        unmade = Unmade.of(instances) if isinstance(instances, Instances) else None
        return Pairs(to_batch(keys, columnar, False), unmade or to_batch(values, columnar, False))
    array = None if isinstance(vector, Objects) and not vector.is_encoded else vector.arrow()
    return Rows(vector.objects()) if array is None else Column(array)


def _uncopied_batch(texts: Taken) -> Batch:
    """Text is often on its way to be grouped, which needs no copy of it."""
    spans = Spans.of(texts.base)
    assert spans is not None
    if 2 * spans.size > texts.size:
        return spans.gather(texts.rows).batch()
    if (size := int(spans.lengths.take(texts.rows).sum())) > MAX_TEXT:
        raise TooLarge
    return PickedTexts(spans.arrow(), texts.rows.astype(np.int32), size + 4 * texts.size)


def typed(vector: Vector) -> Vector:
    """Resolved, and with Python scalars converted."""
    vector = vector.resolve()
    if isinstance(vector, Objects) and vector.encoded is not None:
        return Stored(vector.encoded).resolve()
    return vector


def merge(pieces: Sequence[Piece], size: int) -> Vector:
    """One vector from pieces that share no row. Rows that none has are FAILED."""
    if len(pieces) == 1 and len(pieces[0][0]) == size:
        return pieces[0][1]  # a piece's rows are in order
    if (numbers := _merge_numbers(pieces, size)) is not None:
        return numbers
    if sum(len(rows) for rows, _ in pieces) == size and (
        texts := _uncopied([v for _, v in pieces])
    ):
        positions = np.empty(size, np.int64)
        positions[np.concatenate([rows for rows, _ in pieces])] = np.arange(size)
        return texts.take(positions)
    groups: dict[Hashable, list[Piece]] = {}
    for rows, vector in _unmixed(pieces):
        groups.setdefault(_form(vector), []).append((rows, vector))
    groups.pop(FAILED, None)
    for form in int, float, bool:
        if sum(len(rows) for rows, _ in groups.get(form, ())) == size > 0:
            return _scattered([(rows, typed(vector)) for rows, vector in groups[form]], size, form)
    parts: list[Vector] = [Constant(FAILED, size)]
    which, positions = np.zeros(size, np.int16), np.zeros(size, np.int64)
    for group in groups.values():
        rows = np.concatenate([rows for rows, _ in group])
        which[rows], positions[rows] = len(parts), np.arange(len(rows))
        parts.append(concatenate([vector for _, vector in group]))
    if len(parts) == 2 and which.all():
        return parts[1].take(positions)
    return Mixed(parts, which, positions) if groups else parts[0]


def _merge_numbers(pieces: Sequence[Piece], size: int) -> Vector | None:
    """The commonest case, which needs no sorting by form."""
    kinds = {vector.kind for _, vector in pieces}
    if len(kinds) != 1 or (kind := kinds.pop()) not in (int, float, bool):
        return None
    return _scattered(pieces, size, kind) if sum(len(rows) for rows, _ in pieces) == size else None


def _scattered(pieces: Sequence[Piece], size: int, kind: type) -> Vector:
    if same := _one_constant([vector for _, vector in pieces], size):
        return same
    values: np.ndarray = np.empty(size, kind)
    for rows, vector in pieces:
        values[rows] = vector.value if isinstance(vector, Constant) else vector.numbers()
    return Numbers(values)


def _one_constant(vectors: Sequence[Vector], size: int) -> Constant | None:
    first = vectors[0]
    if isinstance(first, Constant) and all(is_constant(other, first.value) for other in vectors):
        return Constant(first.value, size)
    return None


def _unmixed(pieces: Sequence[Piece]) -> Iterator[Piece]:
    for rows, vector in pieces:
        if len(rows):
            vector = _opened(vector)
            if isinstance(vector, Mixed):
                yield from _unmixed([(rows[inner], part) for inner, part in vector.pieces()])
            else:
                yield rows, vector


def _opened(vector: Vector) -> Vector:
    """Resolved, and a constant tuple as its fields, so that it can join other tuples."""
    if vector.kind is str:
        return vector
    vector = vector.resolve()
    fields = vector.value if isinstance(vector, Constant) else None
    if type(fields) is tuple and 0 < len(fields) <= codec.MAX_WIDTH and python.is_immutable(fields):
        return Records([Constant(field, vector.size) for field in fields], None, vector.size)
    return vector


def _form(vector: Vector) -> Hashable:
    """Vectors of one form can be concatenated without leaving it."""
    if is_constant(vector, FAILED) or is_constant(vector, None):
        return FAILED if is_constant(vector, FAILED) else None
    if isinstance(vector, Records):
        return len(vector.fields), vector.keys
    if isinstance(vector, Objects) and len(vector.kinds) == 1 and vector.encoded is not None:
        return _form(typed(vector))
    if isinstance(vector, Instances):
        return vector.maker, *vector.fields
    if isinstance(vector, Keyed | Arrays):
        return vector.form
    if vector.stays_apart:
        return vector
    return vector.kind if vector.kind in SCALARS or isinstance(vector, Lists) else object


def concatenate(vectors: Sequence[Vector]) -> Vector:
    """Resolved vectors of one form, one after another."""
    first, size = vectors[0], sum(vector.size for vector in vectors)
    form = _form(first)
    if len(vectors) == 1:
        return first
    if same := _one_constant(vectors, size):
        return same
    if form in (int, float, bool):
        return Numbers(np.concatenate([typed(vector).numbers() for vector in vectors]))
    if form is str:
        return _concatenate_texts(vectors)
    if isinstance(first, Records):
        columns = zip(*(v.fields for v in vectors if isinstance(v, Records)), strict=True)
        return Records([append(column) for column in columns], first.keys, size)
    if isinstance(first, Instances):
        columns = zip(
            *(v.fields.values() for v in vectors if isinstance(v, Instances)), strict=True
        )
        return Instances(
            first.maker, dict(zip(first.fields, map(append, columns), strict=True)), size
        )
    if isinstance(first, Arrays | Objects) and form is not object:
        parts = [part.values for part in map(typed, vectors) if isinstance(part, Arrays)]
        return Arrays(np.concatenate(parts))
    if isinstance(first, Lists):
        lists = [vector for vector in vectors if isinstance(vector, Lists)]
        lengths = np.concatenate([part.lengths for part in lists])
        return Lists.of(lengths, append([part.flat for part in lists]))
    if isinstance(first, Keyed):
        contents = concatenate([vector.lists for vector in vectors if isinstance(vector, Keyed)])
        assert isinstance(contents, Lists)
        return first.holding(contents)
    return Objects(list(chain.from_iterable(vector.objects() for vector in vectors)))


def _concatenate_texts(vectors: Sequence[Vector]) -> Vector:
    if uncopied := _uncopied(vectors) or _among_constants(vectors):
        return uncopied
    arrays, rows, start = [], [], 0
    for vector in vectors:
        fixed = isinstance(vector, Constant)
        arrays.append((vector.take(np.zeros(1, int)) if fixed else vector).arrow())
        rows.append(start + (np.zeros(vector.size, int) if fixed else np.arange(vector.size)))
        start += 1 if fixed else vector.size
    texts = Texts(pa.concat_arrays(arrays))
    return texts if start == sum(map(len, rows)) else Taken(texts, np.concatenate(rows))


def _among_constants(vectors: Sequence[Vector]) -> Vector | None:
    """Words of the same lines, and constants. To copy the lines whole is quicker than the words."""
    words = _uncopied([vector for vector in vectors if not isinstance(vector, Constant)])
    if not isinstance(words, Spans) or len(words.data) > 32 * words.size:
        return None
    constants = pa.array([v.value for v in vectors if isinstance(v, Constant)], pa.string())
    source = Texts(pa.concat_arrays([words.source.array, constants]))
    added = pairwise(source.bytes[0][words.source.size :].tolist())
    bounds, taken = [], 0
    for vector in vectors:
        if isinstance(vector, Constant):
            bounds.append([np.full(vector.size, place) for place in next(added)])
        else:
            rows = slice(taken, taken := taken + vector.size)
            bounds.append([words.starts[rows], words.ends[rows]])
    return Spans(source, *map(np.concatenate, zip(*bounds, strict=True)))


def append(vectors: Sequence[Vector]) -> Vector:
    """Vectors of any forms, one after another."""
    filled = [vector for vector in vectors if vector.size]
    if len(filled) == 1:
        return filled[0]
    if texts := _uncopied(filled):
        return texts
    filled = list(map(_opened, filled))
    if len(set(map(_form, filled))) == 1 and not any(isinstance(v, Mixed) for v in filled):
        return concatenate(filled)
    ends = np.cumsum([vector.size for vector in vectors])
    pieces = [(np.arange(end - v.size, end), v) for end, v in zip(ends, vectors, strict=True)]
    return merge(pieces, int(ends[-1]))


def _uncopied(vectors: Sequence[Vector]) -> Vector | None:
    """Letters of one alphabet, or words from the same lines, are put together without copying."""
    if not vectors or any(vector.kind is not str for vector in vectors):
        return None
    letters = [vector for vector in vectors if isinstance(vector, Letters)]
    if len(letters) == len(vectors) and all(each.base is letters[0].base for each in letters):
        return Letters(letters[0].base, np.concatenate([each.rows for each in letters]))
    if labels := _labels(vectors):
        return labels
    if any(isinstance(vector, Constant) for vector in vectors):
        return None
    spans = [found for found in map(Spans.of, vectors) if found]
    if len(spans) < len(vectors) or any(each.source is not spans[0].source for each in spans):
        return None
    starts, ends = [each.starts for each in spans], [each.ends for each in spans]
    return Spans(spans[0].source, np.concatenate(starts), np.concatenate(ends))


def _labels(vectors: Sequence[Vector]) -> Vector | None:
    """Texts that are each one of a few, such as constants, stay rows of a short table."""
    size = sum(vector.size for vector in vectors)
    if same := _one_constant(vectors, size):
        return same
    tables, rows, start = [], [], 0
    for vector in vectors:
        if isinstance(vector, Constant):
            tables.append(pa.array([vector.value], pa.string()))
            rows.append(np.full(vector.size, start))
        elif isinstance(vector, Taken) and isinstance(vector.base, Texts | Stored):
            tables.append(vector.base.arrow())
            rows.append(np.add(vector.rows, start, dtype=np.int64))
        else:
            return None
        if 8 * (start := start + len(tables[-1])) > size or tables[-1].nbytes > 8 * size:
            return None
    return Taken(Texts(pa.concat_arrays(tables)), np.concatenate(rows))


def interleave(fields: Sequence[Vector], size: int) -> Lists:
    """For each row, the list of its fields."""
    width = len(fields)
    pieces = [(np.arange(size) * width + position, field) for position, field in enumerate(fields)]
    return Lists.of(np.full(size, width), merge(pieces, size * width))


def as_lists(vector: Vector) -> tuple[Lists, Indexes]:
    """What a loop over each value would give, and the rows that are not iterable."""
    none: Indexes = np.zeros(0, np.int64)
    if not isinstance(vector, Constant) and vector.kind is not str:
        vector = vector.resolve()
    if not isinstance(vector, Constant) and vector.kind is str and (texts := Spans.of(vector)):
        return Lists(
            texts.extent[0].astype(np.int64), texts.extent[1], letters_of(texts.source)
        ), none
    vector, size = vector.resolve(), vector.size
    if isinstance(vector, Lists):
        return vector, none
    if isinstance(vector, Dicts | Tuples):
        return vector.keys if isinstance(vector, Dicts) else vector.lists, none
    if isinstance(vector, Sets):
        return _members(vector.lists), none
    if not isinstance(vector, Mixed) and np.ndarray in vector.kinds:
        return _first_axis(vector), none
    if isinstance(vector, Records) and vector.keys is None:
        return interleave(vector.fields, size), none
    if isinstance(vector, Mixed):
        pieces = [(rows, as_lists(piece)) for rows, piece in vector.pieces()]
        whole = merge([(rows, lists) for rows, (lists, _) in pieces], size)
        return as_lists(whole)[0], np.concatenate([rows[bad] for rows, (_, bad) in pieces])
    if not all(map(python.is_plain, vector.kinds - {type(FAILED)})):
        raise Unsupported("loops over objects of other types")
    if isinstance(vector, Constant):
        if not hasattr(vector.value, "__len__"):
            return Lists.of(np.zeros(size, np.int64), vector.take(none)), np.arange(size)
        _check_total(len(vector.value) * max(size, 1))
        return _same_list(list(vector.value), size), none
    if vector.kinds == {str} and (encoded := typed(vector)).kind is str:
        return as_lists(encoded)
    values = vector.objects()
    if not all(hasattr(kind, "__len__") for kind in vector.kinds):
        none = np.flatnonzero([not hasattr(value, "__len__") for value in values])
        values = [value if hasattr(value, "__len__") else () for value in values]
    lengths = np.fromiter(map(len, values), np.int64, size)
    _check_total(int(lengths.sum(dtype=float)))
    return Lists.of(lengths, Objects(list(chain.from_iterable(values)))), none


def _members(lists: Lists) -> Lists:
    """In the order of Python's sets, each of which is dropped as soon as it has been read."""
    items, members, offsets = lists.flat.objects(), list[Any](), [0]
    for start, stop in pairwise([0, *np.cumsum(lists.lengths).tolist()]):
        members += set(items[start:stop])
        offsets.append(len(members))
    _check_total(len(members))
    return Lists.between(np.array(offsets), Objects(members))


def _first_axis(vector: Vector) -> Lists:
    if isinstance(vector, Constant) and vector.value.shape:
        _check_total(len(vector.value) * vector.size)
        return _same_list(list(vector.value), vector.size)
    if not isinstance(arrays := typed(vector), Arrays):
        raise Unsupported("loops over arrays of several shapes, or of another dtype")
    width, *rest = arrays.shape
    return Lists.of(np.full(arrays.size, width), Arrays(arrays.values.reshape(-1, *rest)))


def _same_list(items: list[Any], size: int) -> Lists:
    starts = np.zeros(size, np.int64)
    return Lists(starts, starts + len(items), table(items))


def repeated(value: Any, size: int) -> Vector | None:
    """An equal value for each row, if there is a form that makes each row its own."""
    if type(value) is list and all(type(item) in SCALARS and item == item for item in value):
        return _same_list(value, size)
    if type(value) is np.ndarray and (one := codec.stack([value])) is not None:
        check_size(size, value.shape)
        return Arrays(np.repeat(one, size, axis=0))
    return None


def table(values: list[Any]) -> Vector:
    """Captured values, which many rows will pick from."""
    if (rows := codec.stack(values)) is not None:
        return Arrays(rows)
    array = codec.encode_native(values)
    return Objects(values) if array is None or has_nan(array) else Stored(array)


def _check_total(items: int) -> None:
    if items > MAX_ITEMS:
        raise TooLarge


def holds_nan(vector: Vector, inside: bool = False) -> bool:
    """Whether it has copied or shared values that containers compare by identity.

    Those are NaNs, arrays, and instances of a class without a generated `__eq__`.
    """
    if vector.kind is str:
        return False
    vector = vector.resolve()
    if isinstance(vector, Arrays):
        return inside and bool(vector.shape or np.isnan(vector.values).any())
    if inside and isinstance(vector, Constant | Objects) and float in vector.kinds:
        return any(type(value) is float and value != value for value in vector.objects())
    if isinstance(vector, Numbers):
        return vector.kind is float and bool(np.isnan(vector.values).any())
    if isinstance(vector, Keyed):
        return holds_nan(vector.lists)
    if isinstance(vector, Lists):
        items = vector.items.base if isinstance(vector.items, Taken) else vector.items
        return holds_nan(items, inside=True)
    if isinstance(vector, Records):
        return any(holds_nan(field, inside=True) for field in vector.fields)
    if isinstance(vector, Instances):
        if not classes.is_compared_by_value(vector.maker):
            return True
        return any(holds_nan(field, inside=True) for field in vector.fields.values())
    return isinstance(vector, Mixed) and any(holds_nan(part, inside) for part in vector.parts)


def other_rows(size: int, rows: Sequence[int]) -> Indexes:
    return np.delete(np.arange(size), rows) if rows else np.arange(size)
