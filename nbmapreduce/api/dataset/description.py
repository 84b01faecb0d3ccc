"""Turns the merged sketch of `describe` into the figures that people read."""

from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.runtime.tables.describe import ColumnSketch, Nested, TableSketch
from nbmapreduce.views.data import ColumnSummary, Description

COMMON_VALUES = 10
SHAPE_BINS = 12


def description(sketch: TableSketch) -> Description:
    columns = {name: _summary(column, sketch.records) for name, column in sketch.columns.items()}
    return Description(sketch.records, columns, sketch.all_columns)


def _summary(sketch: ColumnSketch, records: int) -> ColumnSummary:
    count, frequent = sketch.types.total(), sketch.frequent
    types = [name for name, _ in sketch.types.most_common()]
    numeric = 0 < count == sketch.numbers
    low, high = sketch.extremes or (None, None)
    distinct = len(frequent.counts)
    if not frequent.exact:
        distinct = min(max(sketch.distinct.count(), distinct), count)
    common = _common(sketch) if sketch.countable else []
    has_distinct = sketch.countable and (frequent.exact or sketch.hashed_apart)
    estimated = {
        "distinct": has_distinct and not (frequent.exact or sketch.distinct.exact),
        "median": numeric and not sketch.quantiles.exact,
        "common": sketch.countable and not frequent.exact,
    }
    return ColumnSummary(
        type="float" if set(types) == {"int", "float"} else " | ".join(types) or "None",
        count=count,
        missing=records - count,
        distinct=distinct if has_distinct else None,
        min=low,
        max=high,
        mean=sketch.mean if numeric else None,
        median=sketch.quantiles.median() if numeric else None,
        common=common,
        estimated=frozenset(name for name, inexact in estimated.items() if inexact),
        shape=_shape(sketch) if sketch.extremes else [],
    )


def _common(sketch: ColumnSketch) -> list[tuple[Any, int]]:
    """Ties go by value, or else by how they print, so that the partitioning does not show."""
    ranked = sketch.frequent.counts.most_common()
    least = min((count for _, count in ranked[:COMMON_VALUES]), default=0)
    found = [(v.value if isinstance(v, Nested) else v, n) for v, n in ranked if n >= least]
    is_ordered = sketch.extremes is not None
    found.sort(key=lambda pair: (-pair[1], pair[0] if is_ordered else brief(pair[0])))
    return found[:COMMON_VALUES]


def _shape(sketch: ColumnSketch) -> list[int]:
    finite = np.isfinite(sketch.quantiles.points)
    points, weights = sketch.quantiles.points[finite] / 2, sketch.quantiles.weights[finite]
    if not len(points):
        return []
    span, bins = points[-1] - points[0], SHAPE_BINS  # of halves, so that it cannot overflow
    if set(sketch.types) == {"int"} and span < SHAPE_BINS:
        bins = int(2 * span) + 1  # a bar for each whole number, or some bars would get two
    places = (points - points[0]) / (span or 1)
    return [round(count) for count in np.histogram(places, bins, (0, 1), weights=weights)[0]]
