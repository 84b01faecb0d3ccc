"""A hash of keys that agrees with `==` and is the same in every process.

Python's own `hash` is stable only for numbers, so other keys are hashed by structure. What counts
is whose `__eq__` a key uses: a namedtuple is a tuple, but a `str` with its own is not text.
"""

import dataclasses
import datetime
import enum
import functools
import inspect
import types
import uuid
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import chain, repeat
from operator import attrgetter, itemgetter, sub
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import FEW, Batch, Column, Pairs, Rows

_FEWEST_FOR_NUMPY = 32  # keys
_MASK = (1 << 64) - 1
_INT_MODULUS = (1 << 61) - 1  # sys.hash_info.modulus
_NUMBERS = {kind.__eq__ for kind in (int, float, complex, Decimal, Fraction)}
_TRAVEL_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType)
_TAKING_APART = ("__len__", "__getitem__", "__iter__")
_EPOCH = datetime.datetime(1970, 1, 1)
_NONE, _NAN, _TUPLE, _SET, _OPAQUE = range(1 << 62, (1 << 62) + 5)


def stable_hash(key: Any) -> int:
    """A non-negative hash, equal for equal keys, in every process and on every machine."""
    return int(_mix(_structure(key)) >> 1)


def hash_keys(keys: Batch) -> np.ndarray:
    """`stable_hash` of each key."""
    if isinstance(keys, Rows) and len(keys) < _FEWEST_FOR_NUMPY:
        return np.array(list(map(stable_hash, keys.rows())), np.uint64)
    return hash_words(_structures(keys))


def hash_words(words: np.ndarray) -> np.ndarray:
    """A 63-bit hash of each uint64."""
    return np.asarray(_mix(words) >> 1)


def all_hashable(values: list[Any]) -> bool:
    try:
        hash(tuple(values))
    except TypeError:
        return False
    return True


def equality_of(key: object) -> Any:
    return type(key).__eq__


def _mix(value: Any) -> Any:
    """SplitMix64's finaliser, on an int or an array of uint64."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


def _sequence(members: list[Any]) -> Any:
    total = _TUPLE
    for member in members:
        total = _mix(member ^ total) + 1 & _MASK
    return total


def _structures(keys: Batch) -> np.ndarray:
    if isinstance(keys, Pairs):
        halves = [keys.keys, keys.values]
        if not all(isinstance(half, Column) for half in halves):
            return np.asarray(_sequence(list(map(_structures, halves))))
        keys = Column(keys.array())
    if isinstance(keys, Column) and not (array := keys.array()).null_count:
        if codec.is_tuple(array.type):
            return np.asarray(_sequence([_structures_of_field(f) for f in array.flatten()]))
        if pa.types.is_signed_integer(array.type):
            hashes = codec.to_numpy(array).astype(np.int64)
            if len(hashes) and not -_INT_MODULUS < hashes.min() <= hashes.max() < _INT_MODULUS:
                np.fmod(hashes, _INT_MODULUS, out=hashes)
            hashes[hashes == -1] = -2
            return np.asarray(hashes.view(np.uint64))
        if array.type in (pa.string(), pa.binary()):
            encoded = codec.decode(array.view(pa.binary()))
            return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(keys))
    return _structures_of_objects(keys.rows())


def _structures_of_objects(keys: list[Any]) -> np.ndarray:
    """Keys of one type are taken apart together."""
    kinds = codec.types_of(keys) if len(keys) >= _FEWEST_FOR_NUMPY else set()
    if kinds == {int}:
        return np.fromiter(map(hash, keys), np.int64, len(keys)).view(np.uint64)
    if kinds == {datetime.date}:
        return np.fromiter(map(datetime.date.toordinal, keys), np.uint64, len(keys))
    if kinds == {datetime.datetime} and set(map(attrgetter("tzinfo"), keys)) == {None}:
        return _structures_of_objects(list(map(sub, keys, repeat(_EPOCH))))
    if kinds == {datetime.timedelta}:
        return _structures_of_objects(
            list(map(attrgetter("days", "seconds", "microseconds"), keys))
        )
    if kinds == {tuple} and len(set(widths := list(map(len, keys)))) > 1:
        return _structures_by_group(keys, widths)
    if len(kinds) > 1:
        return _structures_by_group(keys, list(map(type, keys)))
    if kinds and isinstance(keys[0], enum.Enum) and all_hashable(keys[:1]):  # a few, many times
        return np.fromiter(map(functools.cache(_structure), keys), np.uint64, len(keys))
    if kinds == {str} and (texts := codec.encode_native(keys)) is not None:
        return _structures_of_field(texts)
    if kinds == {frozenset}:
        members = _mix(_structures_of_objects(list(chain.from_iterable(keys))))
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(members)])
        return np.asarray(np.diff(sums[np.cumsum([0, *map(len, keys)])]) + np.uint64(_SET))
    if kinds and (columns := compared_columns(keys)):
        return np.asarray(_sequence(list(map(_structures_of_objects, columns))))
    return np.fromiter(map(_structure, keys), np.uint64, len(keys))


def _structures_by_group(keys: list[Any], labels: list[Any]) -> np.ndarray:
    """Keys with the same label are alike."""
    groups = defaultdict(list)
    for row, label in enumerate(labels):
        groups[label].append(row)
    structures = np.empty(len(keys), np.uint64)
    for rows in groups.values():
        structures[rows] = _structures_of_objects(list(map(keys.__getitem__, rows)))
    return structures


def _structures_of_field(field: pa.Array) -> np.ndarray:
    """Text that repeats, as a field of distinct keys often does, is hashed once."""
    if field.type != pa.string() or field.null_count or len(field[:FEW].unique()) > FEW * 3 // 4:
        return _structures(Column(field))
    encoded = field.dictionary_encode()
    return _structures(Column(encoded.dictionary)).take(codec.to_numpy(encoded.indices))


def _structure(key: Any) -> int:
    equality = equality_of(key)
    if equality is str.__eq__:
        return xxh3_64_intdigest(str.encode(key, "utf-8", "surrogatepass"))
    if equality in _NUMBERS:
        return hash(key) & _MASK if key == key else _NAN
    if equality is tuple.__eq__:
        return int(_sequence([_structure(member) for member in key]))
    if key is None:
        return _NONE
    if equality is bytes.__eq__:
        return xxh3_64_intdigest(key)
    if type(key).__hash__ is None:
        raise UsageError(
            f"A {type(key).__name__} cannot be a key, since it can change: {brief(key)}. "
            f"Use a tuple in its place, such as {_as_tuple(key)}."
        )
    if equality is frozenset.__eq__:
        return int(_SET + sum(_mix(_structure(member)) for member in key) & _MASK)
    return _structure_of_object(key)


def _as_tuple(key: Any) -> str:
    if isinstance(key, dict):
        return "tuple(key.items())"
    if isinstance(key, set):
        return "tuple(sorted(key))"
    return "a tuple of its fields" if hasattr(key, "__dict__") else "tuple(key)"


def _structure_of_object(key: Any) -> int:
    if isinstance(key, np.generic):
        return _structure(plain_scalar(key))
    if isinstance(key, datetime.datetime):
        if key != key:  # pandas' NaT
            return _NAN
        zone = None if key.utcoffset() is None else datetime.UTC
        moment = datetime.datetime.combine(key.date(), key.timetz()).replace(fold=0)
        return _structure(moment - _EPOCH.replace(tzinfo=zone))
    if isinstance(key, datetime.timedelta):
        return _structure((key.days, key.seconds, key.microseconds))
    if isinstance(key, datetime.date):
        return key.toordinal()
    if isinstance(key, datetime.time):
        return _structure(datetime.datetime.combine(datetime.date(2000, 1, 1), key))
    if isinstance(key, uuid.UUID):
        return key.int & _MASK
    if isinstance(key, PurePath):
        return _structure(str(key).lower())
    if (fields := compared_fields(key)) is not None:
        return _structure(fields)
    if equality_of(key) is not object.__eq__ or type(key) is object:
        return _OPAQUE
    if isinstance(key, enum.Enum):
        return _structure(key.name)
    if isinstance(key, _TRAVEL_BY_NAME):
        return _structure(key.__qualname__)
    raise UsageError(
        f"Instances of {type(key).__name__} cannot be keys: they are compared by identity, which "
        "is lost between processes. Use a tuple of fields, or @dataclass(frozen=True)."
    )


def plain_scalar(value: np.generic) -> Any:
    """The built-in value that a NumPy scalar equals."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    item = value.item()
    return complex(item) if isinstance(item, np.generic) else item


def compared_fields(key: Any) -> tuple[Any, ...] | None:
    """The fields that a dataclass's generated `__eq__` compares; None for any other value."""
    names = _compared_names(type(key))
    return None if names is None else tuple([getattr(key, name) for name in names])


def compared_columns(keys: list[Any]) -> list[list[Any]] | None:
    """A list for each field, if the keys are tuples of one length or of one hashable dataclass."""
    kinds = codec.types_of(keys)
    if len(kinds) != 1 or (kind := kinds.pop()).__hash__ is None:
        return None
    if equality_of(keys[0]) is tuple.__eq__:
        if any(getattr(kind, name) is not getattr(tuple, name) for name in _TAKING_APART):
            return None  # such as a span whose `len` is its end minus its start
        widths = set(map(len, keys))
        if len(widths) > 1 or (width := widths.pop()) > len(keys):
            return None
        return [list(map(itemgetter(position), keys)) for position in range(width)] or None
    return [list(map(attrgetter(name), keys)) for name in _compared_names(kind) or ()] or None


def _compared_names(kind: type) -> list[str] | None:
    code = getattr(kind.__eq__, "__code__", None)
    if code is None or code.co_filename != "<string>" or not dataclasses.is_dataclass(kind):
        return None
    owner: Any = next(base for base in inspect.getmro(kind) if "__eq__" in vars(base))
    return [field.name for field in dataclasses.fields(owner) if field.compare]
