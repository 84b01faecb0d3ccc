"""Arithmetic and comparisons. Guards: overflow, zero divisors, and ints that no float equals."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import merge
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.vector import Constant, Mask, Numbers, Vector
from nbmapreduce.records.codec import to_numpy

EXACT = 2**53  # every int up to this is also a float
SAFE = 2**62  # an estimate in floats below this means that an int64 result did not wrap
_SMALL = 2**28

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def magnitude(vector: Vector) -> int:
    """The largest absolute value among ints or, if that is small, some small bound on it."""
    if isinstance(vector, Constant):
        return abs(int(vector.value))
    if isinstance(vector, Numbers) and vector.bound is not None and vector.bound < _SMALL:
        return vector.bound
    values = vector.numbers()
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    if isinstance(vector, Numbers):
        vector.bound = largest
    return largest


def inexact(*vectors: Vector) -> Mask:
    """The rows where an int changes when it becomes a float."""
    doubtful = np.zeros(vectors[0].size, bool)
    for vector in vectors:
        if vector.kind is int and magnitude(vector) > EXACT:
            doubtful |= (vector.numbers() > EXACT) | (vector.numbers() < -EXACT)
    return doubtful


def floats(vector: Vector) -> np.ndarray:
    return vector.numbers().astype(np.float64, copy=False)


def _operands(a: Vector, b: Vector) -> tuple[Any, Any]:
    """NumPy is quicker with a Python number than with an array that repeats it."""
    if type(b) is Constant:
        return a.numbers(), b.value
    return a.value if type(a) is Constant else a.numbers(), b.numbers()


def _arithmetic(function: Callable[[Any, Any], Any], a: Vector, b: Vector) -> Outcome:
    result = Numbers(function(*_operands(a, b)))
    bound = operator.mul if function is operator.mul else operator.add
    if result.kind is float:
        return result
    if (largest := bound(magnitude(a), magnitude(b))) < SAFE:
        return Numbers(result.values, largest)
    return result, np.abs(function(floats(a), floats(b))) >= SAFE


def _compare(function: Callable[[Any, Any], Any], a: Vector, b: Vector) -> Outcome:
    result = Numbers(function(*_operands(a, b)))
    return result if a.kind is b.kind else (result, inexact(a, b))


def _bitwise(function: Callable[[Any, Any], Any], a: Vector, b: Vector) -> Outcome:
    return Numbers(function(a.numbers(), b.numbers()))


for _symbol, _function in ("+", operator.add), ("-", operator.sub), ("*", operator.mul):
    op(f"{{}} {_symbol} {{}}", "number, number", "number, bool", "bool, number")(
        partial(_arithmetic, _function)
    )
for _symbol, _function in COMPARISONS.items():
    op(f"{{}} {_symbol} {{}}", "number, number", "bool, bool")(partial(_compare, _function))
op("{} + {}", "bool, bool")(lambda a, b: Numbers(np.add(a.numbers(), b.numbers(), dtype=np.int64)))
for _symbol, _function in ("&", operator.and_), ("|", operator.or_), ("^", operator.xor):
    op(f"{{}} {_symbol} {{}}", "int, int", "bool, bool")(partial(_bitwise, _function))


@op("{} / {}", "number, number")
def divide(a: Vector, b: Vector) -> Outcome:
    return Numbers(floats(a) / floats(b)), (b.numbers() == 0) | inexact(a, b)


@op("{} // {}", "int, =int")
def floor_divide_by(a: Vector, divisor: int) -> Numbers | None:
    return Numbers(a.numbers() // divisor) if divisor > 0 else None


@op("divmod({}, {})", "int, =int")
def divide_by(a: Vector, divisor: int) -> Records | None:
    if (quotient := floor_divide_by(a, divisor)) is None:
        return None
    rest = Numbers(a.numbers() - quotient.values * divisor, divisor)
    return Records([quotient, rest], None, a.size)


@op("{} % {}", "int, =int")
def remainder_by(a: Vector, divisor: int) -> Outcome:
    if divisor <= 0:
        return None
    is_power_of_two = not divisor & divisor - 1
    return Numbers(a.numbers() & divisor - 1 if is_power_of_two else a.numbers() % divisor, divisor)


@op("{} // {}", "number, number")
def floor_divide(a: Vector, b: Vector) -> Outcome:
    result = a.numbers() // b.numbers()
    return Numbers(result), _odd_division(a, b, result)


@op("{} % {}", "number, number")
def remainder(a: Vector, b: Vector) -> Outcome:
    result = a.numbers() % b.numbers()
    return Numbers(result), _odd_division(a, b, result)


@op("divmod({}, {})", "int, int")
def quotient_and_remainder(a: Vector, b: Vector) -> Outcome:
    both = np.divmod(a.numbers(), b.numbers())
    return Records(list(map(Numbers, both)), None, a.size), _odd_division(a, b, both[0])


@op("math.gcd({}, {})", "int, int")
def greatest_divisor(a: Vector, b: Vector) -> Outcome:
    return Numbers(np.gcd(a.numbers(), b.numbers())), np.minimum(a.numbers(), b.numbers()) < -SAFE


def _odd_division(a: Vector, b: Vector, result: np.ndarray) -> Mask:
    odd = result == -(2**63) if a.kind is b.kind is int else ~np.isfinite(result)
    return np.asarray(odd | (b.numbers() == 0))


@op("{} ** {}", "int, =int")
def small_power(a: Vector, exponent: int) -> Outcome:
    fits = 0 <= exponent < 64 and magnitude(a) ** exponent < SAFE
    return Numbers(a.numbers() ** exponent) if fits else None


@op("{} ** {}", "float, =int")
def exact_square(a: Vector, exponent: int) -> Outcome:
    """Of floats with few digits, such as whole ones. `pow` may round other squares its own way."""
    values = a.numbers()
    if exponent != 2 or np.bitwise_or.reduce(values.view(np.int64)) & (1 << 27) - 1:
        return None
    squares = values * values
    return Numbers(squares), ~(squares < 1e300) | ((squares < 1e-290) & (values != 0))


@op("{} ** {}", "number, number")
@op("pow({}, {})", "number, number")
def power(a: Vector, b: Vector) -> Outcome:
    # float_power calls the C library as Python does. `power` may use other instructions.
    estimate = np.float_power(floats(a), floats(b))
    if a.kind is b.kind is int:
        doubtful = (b.numbers() < 0) | ~(np.abs(estimate) < SAFE)
        return Numbers(a.numbers() ** np.where(doubtful, 0, b.numbers())), doubtful
    return Numbers(estimate), ~np.isfinite(estimate) | ~np.isfinite(floats(a) + floats(b))


@op("pow({}, {}, {})", "int, =int, int")
def modular_power(a: Vector, exponent: int, modulus: Vector) -> Outcome:
    if exponent < 0:
        return None
    doubtful = (modulus.numbers() <= 0) | (modulus.numbers() > 2**31)
    by = np.where(doubtful, 1, modulus.numbers())
    base, result = a.numbers() % by, 1 % by
    for bit in f"{exponent:b}":
        result = result * result % by
        result = result * base % by if bit == "1" else result
    return Numbers(result), doubtful


@op("math.isqrt({})", "int")
def whole_root(a: Vector) -> Outcome:
    """Below 2**52, no root is close enough to a whole number to be rounded up to it."""
    doubtful = (a.numbers() < 0) | (a.numbers() >= 2**52)
    return Numbers(np.sqrt(np.where(doubtful, 0, a.numbers())).astype(np.int64)), doubtful


@op("{}.bit_length()", "int")
def bit_length(a: Vector) -> Outcome:
    return Numbers(np.frexp(floats(a))[1].astype(np.int64), 64), inexact(a)


@op("{} >> {}", "int, int")
def shift_right(a: Vector, bits: Vector) -> Outcome:
    return Numbers(a.numbers() >> bits.numbers()), (bits.numbers() < 0) | (bits.numbers() > 63)


@op("{} << {}", "int, int")
def shift_left(a: Vector, bits: Vector) -> Outcome:
    within = (bits.numbers() >= 0) & (bits.numbers() < 62)
    shift = np.where(within, bits.numbers(), 0)
    return Numbers(a.numbers() << shift), ~within | (np.abs(floats(a)) >= SAFE >> shift)


@op("~{}", "int")
def complement(a: Vector) -> Outcome:
    return Numbers(~a.numbers())


@op("math.pow({}, {})", "number, number")
def float_power(a: Vector, b: Vector) -> Outcome:
    return power(Numbers(floats(a)), b)


def _signed(function: Callable[[Any], Any], a: Vector) -> Outcome:
    return Numbers(function(a.numbers())), a.numbers() == -(2**63)


op("-{}", "number")(partial(_signed, operator.neg))
op("abs({})", "number")(partial(_signed, abs))


@op("bool({})", "bool")
@op("int({})", "int")
@op("round({})", "int")
@op("math.floor({})", "int")
@op("math.ceil({})", "int")
@op("float({})", "float")
@op("immutable({})", "scalar", "tuple")
@op("str({})", "str")
@op("format({})", "str")
@op("str.__str__({})", "str")
@op("list({})", "list")
@op("returned({})", "list")
@op("tuple({})", "tuple")
@op("dict({})", "dict")
def unchanged(a: Vector) -> Outcome:
    return a


@op("bool({})", "number")
def is_nonzero(a: Vector) -> Outcome:
    return Numbers(a.numbers() != 0)


@op("not {}", "bool")
def invert(a: Vector) -> Outcome:
    return Numbers(~a.numbers())


@op("float({})", "int", "bool")
def to_float(a: Vector) -> Outcome:
    return Numbers(floats(a))


@op("int({})", "bool")
def to_int(a: Vector) -> Outcome:
    return Numbers(a.numbers().astype(np.int64))


def _whole(function: Callable[[Any], Any], a: Vector) -> Outcome:
    return Numbers(function(a.numbers()).astype(np.int64)), ~(np.abs(a.numbers()) < SAFE)


for _name, _rounding in {
    "int": np.trunc,
    "round": np.rint,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
}.items():
    op(_name + "({})", "float")(partial(_whole, _rounding))


@op("round({}, {})", "float, =int")
def round_to(a: Vector, digits: int) -> Outcome:
    if not 0 <= digits <= 15:
        return None
    scaled = a.numbers() * 10.0**digits
    nearest = np.rint(scaled)
    # Near a tie, the rounding in `scaled` could decide what the exact value should.
    certain = (np.abs(scaled) < 2**40) & (np.abs(scaled - nearest) < 0.499)
    return Numbers(nearest / 10.0**digits), ~certain


def _c_library(name: str, a: Vector) -> Outcome:
    result = to_numpy(pc.call_function(name, [pa.array(floats(a))]))
    return Numbers(result), ~np.isfinite(result)


@op("math.log({}, {})", "number, number")
def logarithm(a: Vector, base: Vector) -> Outcome:
    top, bottom = (to_numpy(pc.ln(pa.array(floats(each)))) for each in (a, base))
    return Numbers(top / bottom), ~np.isfinite(top / bottom) | ~np.isfinite(bottom)


@op("math.atan2({}, {})", "number, number")
def angle(y: Vector, x: Vector) -> Outcome:
    result = to_numpy(pc.atan2(pa.array(floats(y)), pa.array(floats(x))))
    return Numbers(result), ~np.isfinite(floats(y) + floats(x)) | (floats(y) == 0)


op("math.radians({})", "number")(lambda a: Numbers(floats(a) * (math.pi / 180)))
op("math.degrees({})", "number")(lambda a: Numbers(floats(a) * (180 / math.pi)))
op("math.fabs({})", "number")(lambda a: Numbers(np.abs(floats(a))))
for _name in [
    "sqrt",
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "tanh",
]:
    op(f"math.{_name}({{}})", "number")(partial(_c_library, {"log": "ln"}.get(_name, _name)))


@op("math.isnan({})", "number")
def is_nan(a: Vector) -> Outcome:
    return Numbers(np.isnan(a.numbers()))


def _extreme(wins: Callable[[Any, Any], Any], a: Vector, b: Vector) -> Outcome:
    if a.kind is b.kind is int:
        return Numbers(
            (np.minimum if wins is operator.lt else np.maximum)(a.numbers(), b.numbers())
        )
    second = wins(b.numbers(), a.numbers())
    if a.kind is b.kind:
        return Numbers(np.where(second, b.numbers(), a.numbers()))
    sides = (np.flatnonzero(~second), a), (np.flatnonzero(second), b)
    return merge([(rows, side.take(rows)) for rows, side in sides], a.size), inexact(a, b)


op("min({}, {})", "number, number")(partial(_extreme, operator.lt))
op("max({}, {})", "number, number")(partial(_extreme, operator.gt))
