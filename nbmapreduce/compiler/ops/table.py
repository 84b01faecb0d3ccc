"""How to declare an op: one Python operation, done for a whole column at once.

    @op("{} // {}", "int, int")
    def floor_divide(a, b):
        return Numbers(...), b.numbers() == 0

The first argument is the operation's Python source, with `{}` for each operand. The others are
signatures, made of the names in TYPES and FORMS. Operands come as vectors, but one marked with `=`
must be a constant, and comes as its value.

An op returns its result and, as its guard, a mask of the doubtful rows: those on which it may
differ from Python. Python does those rows. Returning None leaves them all to the next op that
fits, or to Python.

The function or method must also be listed in `compiler/python.py`, or no step that uses it will
compile. tests/compiler/ops/test_table.py compares each op with its source, with no test to write.
"""

import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.python import NoneType
from nbmapreduce.compiler.vectors.arrays import Arrays
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.letters import Letters
from nbmapreduce.compiler.vectors.nested import Instances
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.times import Times
from nbmapreduce.compiler.vectors.vector import SCALARS, Constant, Mask, Texts, Vector
from nbmapreduce.records.codec import STACKED_KINDS

Outcome = Vector | tuple[Vector, Mask | None] | None
Implementation = TypeVar("Implementation", bound=Callable[..., Outcome])

# In a signature, these ask for the type of the values.
TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float,),
    "bool": (bool,),
    "number": (int, float),
    "str": (str,),
    "spans": (str,),  # which come as `Spans`, uncopied
    "dtype": (str,),
    "types": (tuple,),
    "scalar": SCALARS,
    "bound": (int, NoneType),
    "list": (list,),
    "tuple": (tuple,),
    "dict": (dict,),
    "container": (list, tuple, set, frozenset, dict),
    "pattern": (re.Pattern,),
    "zone": (datetime.timezone,),
    "moment": (datetime.date, datetime.datetime),
}
# These ask for the class of the vector, whatever it holds.
FORMS: dict[str, type[Vector]] = {
    "any": Vector,
    "objects": Objects,
    "array": Arrays,  # or NumPy's arrays or scalars in any other form
    "documents": Documents,
    "instances": Instances,
    "letters": Letters,
    "time": Times,
}


@dataclasses.dataclass(frozen=True)
class Op:
    operation: str
    signature: tuple[str, ...]
    function: Callable[..., Outcome]

    def accepts(self, arguments: Sequence[Vector]) -> bool:
        """Whether it fits, supposing that Python scalars of one type can be converted."""
        return all(map(_fits, self.signature, arguments))

    def run(self, arguments: Sequence[Vector]) -> tuple[Vector, Mask | None] | None:
        outcome = self.function(*map(_passed, self.signature, arguments))
        return (outcome, None) if isinstance(outcome, Vector) else outcome


TABLE: dict[str, list[Op]] = {}  # by operation, in the order in which they are tried


def op(operation: str, *signatures: str) -> Callable[[Implementation], Implementation]:
    def register(function: Implementation) -> Implementation:
        for signature in signatures:
            entry = Op(operation, tuple(signature.split(", ")), function)
            TABLE.setdefault(operation, []).append(entry)
        return function

    return register


def _fits(name: str, vector: Vector) -> bool:
    if name.startswith("="):
        return isinstance(vector, Constant) and (name == "=any" or vector.kind in TYPES[name[1:]])
    if name == "array" and isinstance(vector, Constant | Objects):
        return vector.kinds <= STACKED_KINDS
    if name in FORMS:
        return isinstance(vector, FORMS[name])
    if isinstance(vector, Objects):
        kinds = vector.kinds - {NoneType}
        return len(kinds) == 1 and all(kind in SCALARS and kind in TYPES[name] for kind in kinds)
    return vector.kind in TYPES[name] and (vector.kind in SCALARS or type(vector) is not Constant)


def _passed(name: str, vector: Vector) -> Any:
    if name == "spans":
        return Spans.of(vector)
    if isinstance(vector, Constant):
        if name.startswith("="):
            return vector.value
        if name == "str":
            return Texts(pa.array([vector.value], pa.string())).gather(
                np.zeros(vector.size, np.int32)
            )
    return vector
