"""Whether two parts of one value could be the same object, judged by the form of a vector."""

from nbmapreduce.compiler.vectors.arrays import Arrays
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.keyed import Keyed
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.vector import Vector
from nbmapreduce.records.copies.copying import IMMUTABLE

SEVERAL = 2


def may_hold_a_part_twice(vector: Vector) -> bool:
    vector = vector.resolve()
    return not isinstance(vector, Documents) and _parts_inside(vector) >= SEVERAL  # JSON is a tree


def _parts_inside(vector: Vector) -> int:
    """The most mutable parts that one value can hold, as far as `SEVERAL`."""
    if isinstance(vector, Records):
        return sum(map(_parts, vector.fields))
    if isinstance(vector, Instances):
        return sum(map(_parts, vector.fields.values()))
    if isinstance(vector, Lists):
        return SEVERAL * _parts(vector.items)
    if isinstance(vector, Keyed):
        return _parts_inside(vector.lists)
    if isinstance(vector, Mixed):
        return max((_parts_inside(part.resolve()) for part in vector.parts), default=0)
    return 0 if isinstance(vector, Arrays) or vector.kinds <= IMMUTABLE else SEVERAL


def _parts(vector: Vector) -> int:
    """With the value itself, if that is mutable."""
    if not vector.size:
        return 0
    vector = vector.resolve()
    return (not vector.kinds <= IMMUTABLE | {tuple}) + _parts_inside(vector)
