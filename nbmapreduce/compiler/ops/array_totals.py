"""NumPy's sums, extremes and products over each row's array. See arrays.py."""

import functools

import numpy as np

from nbmapreduce.compiler.ops.arrays import batched, has_negative_zero
from nbmapreduce.compiler.ops.numbers import SAFE
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.arrays import Arrays, check_size
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.nested import Lists
from nbmapreduce.compiler.vectors.vector import Vector

_METHODS = "sum", "mean", "std", "var", "min", "max", "argmin", "argmax", "any", "all"


def _along(name: str, a: Vector, axis: int | None = None) -> Outcome:
    def reduced(values: np.ndarray) -> np.ndarray | None:
        if values.ndim == 1 or (name in ("min", "max", "median") and has_negative_zero(values)):
            return None
        if axis is None:
            values = values.reshape(len(values), -1)
            if name == "norm":  # of a whole array, it is the root of a dot product
                return np.sqrt(_dot(*[values.astype(float, copy=False)] * 2))  # type: ignore[arg-type]
        function = getattr(np.linalg if name == "norm" else np, name)
        return np.asarray(function(values, axis=range(1, values.ndim)[axis or 0]))

    return batched(reduced, a)


for _name in *_METHODS, "median", "norm":
    _function = functools.partial(_along, _name)
    _callee = "numpy.linalg.norm" if _name == "norm" else f"numpy.{_name}"
    op(f"{_callee}({{}})", "any")(op(f"{_callee}({{}}, axis={{}})", "any, =int")(_function))
    if _name in _METHODS:
        op(f"{{}}.{_name}()", "array")(op(f"{{}}.{_name}(axis={{}})", "array, =int")(_function))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    """`vecdot` and `matmul` call the BLAS routine that `dot` does, once for each row.

    A multiplication and a sum would round differently, and so would one large matrix product.
    """
    if 1 in (a.ndim, b.ndim) or a.ndim + b.ndim > 5:
        return None
    kind = np.result_type(a, b)
    if kind == np.float64 and 1 in (*a.shape[1:], *b.shape[1:]):
        return None  # `dot` takes these for scalars or vectors
    a, b = a.astype(kind, copy=False), b.astype(kind, copy=False)
    if a.ndim == b.ndim:
        return np.asarray(np.vecdot(a, b))
    check_size(max(len(a), len(b)), (max(*a.shape[1:], *b.shape[1:]),))
    return np.asarray((a @ b[:, :, None])[..., 0] if a.ndim == 3 else (a[:, None] @ b)[:, 0])


@op("numpy.dot({}, {})", "any, any")
@op("{}.dot({})", "array, any")
@op("{} @ {}", "array, any")
def dot(a: Vector, b: Vector) -> Outcome:
    return batched(_dot, a, b)


@op("sum({})", "list")
def add_in_turn(a: Lists) -> Outcome:
    """Python's own `sum`, of NumPy values."""
    if not isinstance(items := typed(a.flat), Arrays):
        return None
    totals = np.zeros((a.size, *items.shape), np.result_type(items.values, 0))
    np.add.at(totals, a.parents, items.values)
    if totals.dtype.kind == "i" and np.abs(items.values.astype(float)).sum() >= SAFE:
        return None
    return Arrays(totals), (a.lengths == 0) | ~np.isfinite(totals).reshape(a.size, -1).all(axis=1)
