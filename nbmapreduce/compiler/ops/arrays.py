"""NumPy on a small array for each row, as one call on an array with a leading axis.

Each op has NumPy run the inner loop that it would run for one row, so dtypes and rounding are the
same. Where NumPy would warn or raise, the op stands aside. Reductions are in array_totals.py.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbmapreduce.compiler.ops.containers import unpack
from nbmapreduce.compiler.ops.numbers import COMPARISONS, SAFE
from nbmapreduce.compiler.ops.table import TABLE, Outcome, op
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.arrays import Arrays, as_numbers, check_size
from nbmapreduce.compiler.vectors.convert import as_lists, merge, typed
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Numbers, Vector
from nbmapreduce.records import codec

MOST_LENGTHS = 256  # different lengths of lists, each of which takes its own call

Batched = Callable[..., np.ndarray | None]


def stacked(vector: Vector) -> np.ndarray | None:
    """`np.asarray` of each value. The leading axis of a constant has a length of one."""
    vector = typed(vector)
    found: np.ndarray | None = None
    if isinstance(vector, Arrays | Numbers):
        return vector.values
    if isinstance(vector, Constant):
        if vector.kind in (int, float, bool, list, tuple) or vector.kinds <= codec.STACKED_KINDS:
            found = np.asarray(vector.value)[np.newaxis]
    elif isinstance(vector, Records) and vector.keys is None and vector.fields:
        fields = [field for field in map(stacked, vector.fields) if field is not None]
        if len(fields) == len(vector.fields) and len({f.shape[1:] for f in fields}) == 1:
            found = np.ascontiguousarray(np.stack(np.broadcast_arrays(*fields), axis=1))
    elif isinstance(vector, Lists):
        items = None if np.ptp(vector.lengths) else stacked(vector.flat)
        if items is not None:
            items = np.broadcast_to(items, (vector.flat.size, *items.shape[1:]))
            found = items.reshape(vector.size, vector.lengths[0], *items.shape[1:]).copy()
    is_fit = found is not None and codec.can_stack(found.dtype, found.shape[1:])
    return found if is_fit and found is not None and found.flags.c_contiguous else None


def batched(function: Batched, *vectors: Vector) -> Vector | None:
    """`function` takes and gives arrays with a leading axis."""
    size = vectors[0].size
    ragged = [v.lengths for v in vectors if isinstance(v, Lists) and np.ptp(v.lengths)]
    if ragged:
        return _by_length(function, vectors, ragged[0])
    try:
        operands = list(map(stacked, vectors))
        with np.errstate(all="raise", under="ignore"):
            result = None if any(each is None for each in operands) else function(*operands)
    except (ArithmeticError, ValueError, TypeError, IndexError):
        return None
    if result is None or not codec.can_stack(result.dtype, result.shape[1:]):
        return None
    check_size(size, result.shape[1:])
    return Arrays(np.ascontiguousarray(np.broadcast_to(result, (size, *result.shape[1:]))))


def _by_length(function: Batched, vectors: Sequence[Vector], lengths: np.ndarray) -> Vector | None:
    order = np.argsort(lengths, kind="stable")
    cuts, pieces = np.flatnonzero(np.diff(lengths[order])) + 1, []
    for rows in np.split(order, cuts) if len(cuts) < MOST_LENGTHS else ():
        if (part := batched(function, *(v.take(rows).resolve() for v in vectors))) is None:
            return None
        pieces.append((rows, part))
    return merge(pieces, len(lengths)) if pieces else None


def aligned(*operands: np.ndarray) -> list[np.ndarray]:
    """With new axes after the leading one, so that they broadcast as each row's values would."""
    most = max(each.ndim for each in operands)
    found = [a.reshape(len(a), *[1] * (most - a.ndim), *a.shape[1:]) for a in operands]
    rows, *shape = np.broadcast_shapes(*(each.shape for each in found))
    check_size(rows, tuple(shape))
    return found


def has_negative_zero(*operands: np.ndarray) -> bool:
    """Which of two zeros is the least depends on the instructions that NumPy chooses."""
    return any(a.dtype.kind == "f" and np.signbit(a[a == 0]).any() for a in operands)


def _elementwise(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray | None:
    if function in (np.minimum, np.maximum) and has_negative_zero(*operands):
        return None
    result: np.ndarray = function(*aligned(*operands))
    if result.ndim == 1 and result.dtype.kind == "i" and function in _OVERFLOWING:
        estimate = function(*(each.astype(float) for each in operands))
        return result if (np.abs(estimate) < SAFE).all() else None  # scalars warn, and arrays wrap
    return result


def _function(function: Callable[..., Any], *vectors: Vector) -> Outcome:
    return batched(functools.partial(_elementwise, function), *vectors)


def _operator(function: Callable[..., Any], *vectors: Vector) -> Outcome:
    kinds = frozenset().union(*(vector.kinds for vector in vectors))
    if kinds & {list, tuple} and np.ndarray not in kinds:
        return None  # a NumPy scalar may repeat a list
    return _function(function, *vectors)


_OVERFLOWING = operator.add, operator.sub, operator.mul, operator.neg, abs
_OPERATORS = COMPARISONS | {"+": operator.add, "-": operator.sub, "*": operator.mul}
_OPERATORS |= {"/": operator.truediv, "//": operator.floordiv, "%": operator.mod}
_OPERATORS |= {"&": operator.and_, "|": operator.or_}
for _symbol, _operation in _OPERATORS.items():
    op(f"{{}} {_symbol} {{}}", "array, any", "any, array")(functools.partial(_operator, _operation))
op("-{}", "array")(functools.partial(_operator, operator.neg))
op("abs({})", "array")(functools.partial(_operator, abs))
for _name in [
    "sqrt",
    "square",
    "abs",
    "sign",
    "exp",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "radians",
    "isnan",
]:
    op(f"numpy.{_name}({{}})", "any")(functools.partial(_function, getattr(np, _name)))
for _name in "add", "subtract", "multiply", "divide", "minimum", "maximum":
    op(f"numpy.{_name}({{}}, {{}})", "any, any")(functools.partial(_function, getattr(np, _name)))


@op("{} ** {}", "array, =number")
def power(a: Vector, exponent: float) -> Outcome:
    def raised(values: np.ndarray) -> np.ndarray | None:
        if values.ndim > 1:
            return np.asarray(values**exponent)
        # A scalar calls the C library, as `float_power` does. An array may multiply instead.
        return np.float_power(values, exponent) if values.dtype.kind == "f" else None

    return batched(raised, a)


def _has_axes(function: Batched) -> Batched:
    """For what would give an array without axes, which is not a scalar."""
    return lambda *operands: function(*operands) if max(a.ndim for a in operands) > 1 else None


@op("numpy.where({}, {}, {})", "any, any, any")
def where(*vectors: Vector) -> Outcome:
    return batched(_has_axes(lambda *operands: np.where(*aligned(*operands))), *vectors)


@op("numpy.array({})", "any")
@op("numpy.asarray({})", "any")
@op("{}.copy()", "array")
def to_array(a: Vector) -> Outcome:
    return batched(_has_axes(lambda values: values), a)


@op("numpy.array({}, dtype={})", "any, =dtype")
@op("numpy.asarray({}, dtype={})", "any, =dtype")
@op("{}.astype({})", "array, =dtype")
def to_dtype(a: Vector, dtype: str) -> Outcome:
    def cast(values: np.ndarray) -> np.ndarray | None:
        # A list of ints and floats has become floats by now, which may not be the same ints.
        is_exact = np.can_cast(values.dtype, dtype) or np.abs(values).max() < 2**53
        return values.astype(dtype) if is_exact else None

    return batched(_has_axes(cast), a)


@op("numpy.append({}, {})", "any, any")
def append(*vectors: Vector) -> Outcome:
    def joined(*operands: np.ndarray) -> np.ndarray:
        flat, rows = [a.reshape(len(a), -1) for a in operands], max(map(len, operands))
        return np.hstack([np.broadcast_to(a, (rows, a.shape[1])) for a in flat])

    return batched(joined, *vectors)


@op("{}[{}]", "array, int", "array, array")
def item(a: Vector, index: Vector) -> Outcome:
    values, places = stacked(a), stacked(index)
    if values is None or places is None or values.ndim == 1:
        return None
    if places.ndim > 1 or places.dtype.kind != "i":
        return None
    check_size(a.size, values.shape[2:])
    missing = np.broadcast_to((places < -values.shape[1]) | (places >= values.shape[1]), a.size)
    return Arrays(values[np.arange(len(values)), np.where(missing, 0, places)]), missing


@op("{}[{}:{}]", "array, =bound, =bound")
def cut(a: Vector, start: int | None, stop: int | None) -> Outcome:
    return batched(lambda values: values[:, start:stop], a)


@op("len({})", "array")
def length(a: Vector) -> Outcome:
    return Constant(a.shape[0], a.size) if isinstance(a, Arrays) and a.shape else None


@op("field({}, {})", "array, =str")
def field(a: Vector, name: str) -> Outcome:
    if not isinstance(a, Arrays) or name not in ("shape", "size", "ndim"):
        return None
    return Constant(getattr(a.values[0], name), a.size)


@op("list({})", "array")
def to_list(a: Vector) -> Lists | None:
    return as_lists(a)[0] if isinstance(a, Arrays) and a.shape else None


@op("tuple({})", "array")
@op("unpack({}, {})", "array, =int")
def to_tuple(a: Vector, count: int | None = None) -> Outcome:
    if (items := to_list(a)) is None or (width := int(items.lengths[0])) > codec.MAX_WIDTH:
        return None
    return unpack(items, width if count is None else count)


@op("{}.tolist()", "array")
def to_python(a: Vector) -> Outcome:
    if not isinstance(a, Arrays):
        return None
    result: Vector = Numbers(a.values.ravel())
    for width in reversed(a.shape):
        result = Lists.of(np.full(result.size // width, width), result)
    return result


def _as_python_number(operation: str, a: Vector) -> Outcome:
    """For the operations that take a NumPy scalar as the Python number that it equals."""
    operands = [as_numbers(a)]
    if isinstance(operands[0], Numbers):
        for entry in TABLE[operation]:
            if entry.accepts(operands) and (outcome := entry.run(operands)) is not None:
                return outcome
    return None


for _name in "bool", "int", "float", "math.sqrt", "math.log", "math.exp", "math.isnan":
    op(_name + "({})", "array")(functools.partial(_as_python_number, _name + "({})"))


@op("overwritten({}, {})", "array, array")
def overwritten(old: Vector, new: Vector) -> Outcome:
    is_alike = isinstance(old, Arrays) and isinstance(new, Arrays) and old.form == new.form
    return new if is_alike and isinstance(old, Arrays) and len(old.shape) == 1 else None


def with_elements(action: str, a: Vector, rows: Indexes, indexes: Vector, new: Vector) -> Arrays:
    """The arrays after `a[index] += new`, or another action, in order. Raises Unsupported."""
    arrays, places, values = stacked(a), stacked(indexes), stacked(new)
    if arrays is None or places is None or values is None:
        raise Unsupported("changes arrays of several shapes, or of another dtype")
    width, is_float = arrays.shape[-1], arrays.dtype.kind == "f"
    if (arrays.ndim, places.ndim, values.ndim, places.dtype.kind) != (2, 1, 1, "i"):
        raise Unsupported("changes more than one element of an array at once")
    if not np.can_cast(values.dtype, arrays.dtype) or (is_float and action in ("min", "max")):
        raise Unsupported("stores what an array's dtype would round")
    if places.min() < -width or places.max() >= width:
        raise Unsupported("indexes an array past its end")
    result = np.broadcast_to(arrays, (a.size, width)).flatten()
    places = rows * width + np.where(places < 0, places + width, places)
    values = np.broadcast_to(values, len(rows)).astype(result.dtype)
    if action == "store":
        lasts = np.full(len(result), -1)
        np.maximum.at(lasts, places, np.arange(len(places)))
        result = np.where(lasts < 0, result, values.take(lasts))
    elif action in ("min", "max"):
        (np.minimum if action == "min" else np.maximum).at(result, places, values)
    else:
        bound = sum(np.abs(each.astype(float)).sum() for each in (result, values))
        if action not in ("+", "+=") or not bound < (np.inf if is_float else SAFE):
            raise Unsupported("adds what may overflow an array")
        np.add.at(result, places, values)
    return Arrays(result.reshape(a.size, width))


@op("immutable({})", "array")
def scalar(a: Vector) -> Outcome:
    return None if np.ndarray in a.kinds else a


def _extreme(wins: Callable[[Any, Any], Any], a: Vector, b: Vector) -> Outcome:
    if a.kinds & {np.ndarray} or b.kinds & {np.ndarray}:
        return None
    if not isinstance(found := _operator(wins, b, a), Arrays):
        return None
    second: Mask = found.values
    sides = (np.flatnonzero(~second), a), (np.flatnonzero(second), b)
    return merge([(rows, side.take(rows)) for rows, side in sides], a.size)


op("min({}, {})", "array, any", "any, array")(functools.partial(_extreme, operator.lt))
op("max({}, {})", "array, any", "any, array")(functools.partial(_extreme, operator.gt))
