"""Instances of the user's classes, which stay a column for each attribute until they leave."""

import inspect
from operator import attrgetter
from typing import Any

import numpy as np

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.ops.containers import tuple_item, unpack
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.nested import Instances, Records
from nbmapreduce.compiler.vectors.vector import Constant, Numbers, Vector
from nbmapreduce.introspect.source import UNBOUND


def _as_tuples(a: Instances) -> Records | None:
    methods = "__getitem__", "__iter__", "__len__"
    is_tuple = all(classes.member(a.maker, name) is vars(tuple)[name] for name in methods)
    return Records(list(a.fields.values()), None, a.size) if is_tuple else None


@op("field({}, {})", "instances, =str")
def field(a: Instances, name: str) -> Outcome:
    if name in a.fields:
        return a.fields[name]
    shared = classes.member(a.maker, name)
    return Constant(shared, a.size) if python.is_plain(type(shared)) else None


@op("field({}, {})", "objects, =str")
def stored_field(a: Objects, name: str) -> Outcome:
    """Of instances that came from a cache, a shuffle or a step that ran as written."""
    for kind in a.kinds:
        if not classes.is_simple(kind) or classes.member(kind, "__getattr__") is not UNBOUND:
            return None
        if not classes.is_slot(found := classes.member(kind, name)) and hasattr(found, "__get__"):
            return None
    try:
        return Objects(list(map(attrgetter(name), a.values)))
    except AttributeError:
        return None


@op("with_field({}, {}, {})", "instances, =str, any")
def with_field(a: Instances, name: str, value: Vector) -> Outcome:
    if not classes.can_set(a.maker, name):
        return None
    return Instances(a.maker, {**a.fields, name: value}, a.size)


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
    hooks = (classes.member(a.maker, name) for name in ("__bool__", "__len__"))
    return None if any(map(inspect.isfunction, hooks)) else Constant(True, a.size)


def _by_type(a: Vector, passing: set[type]) -> Outcome:
    if not passing or passing == a.kinds:
        return Constant(bool(passing), a.size)
    return Numbers(np.fromiter(map(passing.__contains__, map(type, a.objects())), bool, a.size))


@op("type({}) in {}", "any, =types")
def has_type(a: Vector, wanted: tuple[Any, ...]) -> Outcome:
    return None if object in a.kinds else _by_type(a, set(a.kinds.intersection(wanted)))


@op("isinstance({}, {})", "any, =types")
def is_instance(a: Vector, wanted: tuple[Any, ...]) -> Outcome:
    if object in a.kinds or not all(python.is_plain(k) or classes.is_simple(k) for k in a.kinds):
        return None
    return _by_type(a, {kind for kind in a.kinds if issubclass(kind, wanted)})
