"""`math.hypot` and `math.dist`.

Python sums the squares with twice a float's precision, so it gives the float nearest to the true
length unless that lies almost halfway between two. These do the same, and guard the near ties.
"""

from collections.abc import Sequence

import numpy as np

from nbmapreduce.compiler.ops.numbers import floats
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Numbers, Vector

MOST_AXES = 64
_SPLITTER = 2.0**27 + 1
_NEAR_TIE = 2.0**-75  # of the length
_LEAST, _MOST = 1e-100, 1e100  # lengths between which nothing underflows or overflows


def _square(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dekker's exact product: the rounded square, and what the rounding lost."""
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    low, square = x - high, x * x
    return square, high * high - square + 2 * high * low + low * low


def _length(sides: Sequence[np.ndarray]) -> Outcome:
    total, lost = _square(sides[0])
    for side in sides[1:]:
        square, error = _square(side)
        before, total = total, total + square
        added = total - before
        lost += (before - (total - added)) + (square - added) + error
    root = np.sqrt(total)
    square, error = _square(root)
    correction = (total - square - error + lost) / np.maximum(2 * root, _LEAST)
    margin = root * _NEAR_TIE
    length = root + (correction + margin)
    is_sure = (length == root + (correction - margin)) & (root > _LEAST) & (root < _MOST)
    is_zero = np.logical_and.reduce([side == 0 for side in sides])
    return Numbers(length), ~(is_sure | is_zero)


@op("math.hypot({}, {})", "number, number")
@op("math.hypot({}, {}, {})", "number, number, number")
def hypot(*sides: Vector) -> Outcome:
    return _length(list(map(floats, sides)))


@op("math.dist({}, {})", "any, any")
def distance(a: Vector, b: Vector) -> Outcome:
    first, second = _coordinates(a), _coordinates(b)
    if not first or not second or len(first) != len(second):
        return None
    return _length([x - y for x, y in zip(first, second, strict=True)])


def _coordinates(points: Vector) -> list[np.ndarray] | None:
    """A column for each axis, if all the points are numbers and have the same axes."""
    axes: Sequence[Vector] = ()
    if isinstance(points, Constant) and points.kind in (tuple, list):
        axes = [Constant(value, points.size) for value in points.value[: MOST_AXES + 1]]
    elif isinstance(points, Records) and points.keys is None:
        axes = points.fields
    elif isinstance(points, Lists) and points.lengths.min() == points.lengths.max() <= MOST_AXES:
        axes = [points.items.take(points.starts + axis) for axis in range(points.lengths[0])]
    if len(axes := list(map(typed, axes))) > MOST_AXES:
        return None
    return list(map(floats, axes)) if all(axis.kind in (int, float) for axis in axes) else None
