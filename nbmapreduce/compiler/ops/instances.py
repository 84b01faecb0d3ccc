"""Named tuples and dataclasses that the job itself makes."""

from nbmapreduce.compiler.ops.containers import tuple_item, unpack
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.nested import Instances, Records
from nbmapreduce.compiler.vectors.vector import Constant


def _as_tuples(a: Instances) -> Records | None:
    return Records(list(a.fields.values()), None, a.size) if issubclass(a.maker, tuple) else None


@op("field({}, {})", "instances, =str")
def field(a: Instances, name: str) -> Outcome:
    return a.fields.get(name)


@op("{}[{}]", "instances, =int")
def item(a: Instances, index: int) -> Outcome:
    tuples = _as_tuples(a)
    return tuples and tuple_item(tuples, index)


@op("pair({})", "instances")
@op("unpack({}, {})", "instances, =int")
def unpack_fields(a: Instances, count: int = 2) -> Outcome:
    tuples = _as_tuples(a)
    return tuples and unpack(tuples, count)


@op("bool({})", "instances")
def is_true(a: Instances) -> Outcome:
    return Constant(True, a.size)
