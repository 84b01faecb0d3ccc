"""How a kernel is declared.

    @kernel("{} // {}", "int, int")
    def floor_divide(a, b):
        return Numbers(...), b.numbers() == 0

The first argument is the operation's Python source. The others are signatures, in which `=` marks
a constant, passed as its value. A kernel returns its result and, as its guard, a mask of the rows
on which it may differ from Python. Those rows are done by Python. Returning None does so for all.
The tests compare every entry with its source.
"""

import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.python import NoneType
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.nested import Instances
from nbmapreduce.compiler.vectors.times import Times
from nbmapreduce.compiler.vectors.vector import SCALARS, Constant, Mask, Texts, Vector

Outcome = Vector | tuple[Vector, Mask | None] | None
Kernel = TypeVar("Kernel", bound=Callable[..., Outcome])

KINDS: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float,),
    "bool": (bool,),
    "number": (int, float),
    "str": (str,),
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
FORMS: dict[str, type[Vector]] = {
    "any": Vector,
    "objects": Objects,
    "documents": Documents,
    "instances": Instances,
    "time": Times,
}


@dataclasses.dataclass(frozen=True)
class Entry:
    operation: str
    signature: tuple[str, ...]
    function: Callable[..., Outcome]

    def accepts(self, arguments: Sequence[Vector]) -> bool:
        """Whether it fits, supposing that Python scalars of one type can be converted."""
        return all(map(_fits, self.signature, arguments))

    def run(self, arguments: Sequence[Vector]) -> tuple[Vector, Mask | None] | None:
        outcome = self.function(*map(_passed, self.signature, arguments))
        return (outcome, None) if isinstance(outcome, Vector) else outcome


TABLE: dict[str, list[Entry]] = {}


def kernel(operation: str, *signatures: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        for signature in signatures:
            entry = Entry(operation, tuple(signature.split(", ")), function)
            TABLE.setdefault(operation, []).append(entry)
        return function

    return register


def _fits(name: str, vector: Vector) -> bool:
    if name.startswith("="):
        return isinstance(vector, Constant) and (name == "=any" or vector.kind in KINDS[name[1:]])
    if name in FORMS:
        return isinstance(vector, FORMS[name])
    if isinstance(vector, Objects):
        kinds = vector.kinds - {NoneType}
        return len(kinds) == 1 and all(kind in SCALARS and kind in KINDS[name] for kind in kinds)
    return vector.kind in KINDS[name] and (vector.kind in SCALARS or type(vector) is not Constant)


def _passed(name: str, vector: Vector) -> Any:
    if isinstance(vector, Constant):
        if name.startswith("="):
            return vector.value
        if name == "str":
            return Texts(pa.array([vector.value], pa.string())).gather(
                np.zeros(vector.size, np.int32)
            )
    return vector
