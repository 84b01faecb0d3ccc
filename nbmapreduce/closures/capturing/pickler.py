"""Choosing how to pickle each object that a captured function refers to.

Functions and classes from the notebook are written by value, in `function_pickling.py` and
`class_pickling.py`. Plain data goes to the faster pickler in `bulk.py`. What is left goes to dill,
which is imported only then.
"""

import functools
import io
import operator
import pickle
import sys
import types
from typing import Any

from nbmapreduce.closures import classes, rebuild
from nbmapreduce.closures.capturing import bulk, large_values
from nbmapreduce.closures.capturing.class_pickling import save_class, save_type_variable
from nbmapreduce.closures.capturing.function_pickling import Globals, save_function, save_module
from nbmapreduce.closures.capturing.refusals import Refusal
from nbmapreduce.closures.capturing.writer import Pickled, PickleOptions, PythonPickler, Writer
from nbmapreduce.closures.digests import LOCKS
from nbmapreduce.closures.modules.places import home_of
from nbmapreduce.core.generators import reduce_generator
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.introspect.bytecode import facts_of, source_of
from nbmapreduce.records import pickling, sentinels

PACK_FROM = 2 * KB  # smaller data stays in the main pickle, where shared parts stay shared
LARGE_FROM = MB
CONTAINERS = (tuple, list, set, frozenset, str, bytes)


class Variables(dict[str, object]):
    """Values by label, which large ones and refusals are named by. It loads as a dict.

    Under `rebuild.INDIVIDUALS`, that also lists the objects in them that are compared by identity.
    """


def dump(root: object, options: PickleOptions) -> Pickled:
    # Importing dill changes its base class too, which then works only as dill's.
    kind, packs = _dill_pickler() if "dill" in sys.modules else _Pickler, True
    while True:
        try:
            return kind(options, packs).run(root)
        except _NeedsDill:
            kind = _dill_pickler()
        except _SharedIndividual:
            packs = False
        except Refusal as refusal:
            raise refusal.explain(options.role) from refusal.reason


class _SharedIndividual(Exception):
    """An object that is compared by identity would be copied into two separate pickles."""


class _NeedsDill(Exception):
    """There is more to write than functions, modules and built-in containers."""


@functools.cache
def _dill_pickler() -> "type[_Pickler]":
    import dill

    class DillPickler(_Pickler, dill.Pickler):  # type: ignore[misc]
        def _save_other(self, value: object) -> None:
            dill.Pickler.save(self, value)

    return DillPickler


class _Pickler(Writer):
    def __init__(self, options: PickleOptions, packs: bool) -> None:
        super().__init__(options, packs)
        self._recurse = True  # dill's setting: it must not copy all of a function's globals
        self._packed_individuals: set[int] = set()
        self._plain_will_do = False  # within a value that the pickler in C has accepted
        self._scaffolding: tuple[object, ...] = ()  # the current reduction's arguments and state

    def run(self, root: object) -> Pickled:
        self._lists_individuals = type(root) is Variables
        self.dump(root)
        self.result.data = self.file.getvalue()
        self.result.objects = self.memo.keys() | self._packed_individuals
        return self.result

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        kind = type(value)
        short = kind in (str, bytes) and len(value) < LARGE_FROM
        if short or kind in classes.SCALARS or id(value) in self.memo:
            PythonPickler.save(self, value)
            return
        try:
            self._save_object(value)
        except Refusal as refusal:
            if refusal.variable is None:
                refusal.trail.append(value)
            raise
        except (_SharedIndividual, _NeedsDill, MemoryError):
            raise
        except Exception as error:
            refused = Refusal(value, error)
            refused.trail.append(value)
            raise refused from error

    def _save_object(self, value: Any) -> None:
        kind = type(value)
        if id(value) in self._packed_individuals:
            raise _SharedIndividual
        reduction = sentinels.reduce(value) if kind is object else reduce_generator(value)
        if reduction := reduction or bulk.reduce_builtin(value):
            self.save_reduce(*reduction, obj=value)
        elif reference := self.options.references.get(id(value)):
            self.save_reduce(
                rebuild.variable, (sys.modules[reference[0]], *reference[1:]), obj=value
            )
        elif kind is Variables:
            self._save_variables(value)
        elif issubclass(kind, pickling.NAMED):
            self._save_named(value)
        elif issubclass(kind, types.ModuleType):
            save_module(self, value)
        elif kind is Globals:
            self.save_reduce(rebuild.namespace, (value.name, value.package), obj=value)
        elif kind is types.CodeType:
            parts = (rebuild.PYTHON, facts_of(value).marshalled, source_of(value))
            self.save_reduce(rebuild.code, parts, obj=value)
        elif kind is types.CellType:
            self.save_reduce(rebuild.cell, (), obj=value)
        elif value is sys.stdout or value is sys.stderr:
            self.save_reduce(getattr, (sys, "stdout" if value is sys.stdout else "stderr"))
        elif hasattr(kind, "_refuse_capture") or _is_file(kind):
            raise Refusal(value)  # dill would open the file again, emptying one made for writing
        elif self.options.fragile and self.options.fragile(kind):
            raise Refusal(value)
        elif self.packs and not any(value is part for part in self._scaffolding):
            self._save_data(value)
        else:
            self._save_in_parts(value)

    def save_reduce(
        self, func: Any, args: Any, state: Any = None, *rest: Any, **named: Any
    ) -> None:
        # Loading consumes these two, so they must not become shared large values.
        outer, self._scaffolding = self._scaffolding, (args, state)
        super().save_reduce(func, args, state, *rest, **named)
        self._scaffolding = outer

    def _save_in_parts(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:  # dill compares each dict with the globals of __main__
            PythonPickler.save_dict(self, value)
        elif kind in LOCKS:  # dill can load one as held, by a thread that does not exist
            self.save_reduce(LOCKS[kind], (), obj=value)
        elif kind is types.MethodType and not isinstance(value.__func__, types.FunctionType):
            self.save_reduce(*value.__reduce__(), obj=value)
        elif kind is types.BuiltinFunctionType and isinstance(value.__self__, types.ModuleType):
            PythonPickler.save_global(self, value)
        elif issubclass(kind, BaseException) and (
            (reduction := pickling.reduce_exception(value)) is not NotImplemented
        ):
            self.save_reduce(*reduction, obj=value)
        else:
            self._save_other(value)

    def _save_other(self, value: object) -> None:
        if type(value) not in CONTAINERS and not self._plain_will_do:
            raise _NeedsDill
        PythonPickler.save(self, value)

    def _save_data(self, value: object) -> None:
        known = self.options.packed.get(id(value))
        packed = known[0] if known else self._pack(value)
        if packed is None or self.options.private in packed.classes:
            self._save_in_parts(value)
            return
        self.options.packed[id(value)] = packed, value
        for cls in packed.classes:
            self.save(cls)
            self.write(pickle.POP)
        self.packs, self._plain_will_do = False, True  # none of its parts needs another try
        hides_individuals = self._lists_individuals and packed.individuals
        if id(value) in self.memo:  # a method of one of those classes refers to it
            PythonPickler.save(self, value)
        elif packed.size < (LARGE_FROM if hides_individuals else PACK_FROM):
            self._save_in_parts(value)
        else:
            self._save_packed(value, packed)
        self.packs, self._plain_will_do = True, False

    def _pack(self, value: object) -> bulk.Packed | None:
        if self.options.in_record:
            return bulk.pack(value, self.options.fragile, most_buffers=0)
        return large_values.unchanged(value) or bulk.pack(value, self.options.fragile)

    def _save_packed(self, value: object, packed: bulk.Packed) -> None:
        elsewhere = (self.memo, self._packed_individuals, self.options.references)
        if any(key in known for key in packed.individuals for known in elsewhere):
            raise _SharedIndividual
        self._packed_individuals.update(packed.individuals)
        self.result.modules |= packed.modules
        if packed.size < LARGE_FROM or self.options.in_record:
            self.save_reduce(pickle.loads, (packed.data[1:],), obj=value)
        else:
            blobs = large_values.blobs_of(value, packed)
            self.result.large |= {blob.id: blob for blob in blobs}
            self.save_reduce(rebuild.large_value, (blobs[0].id, self.variable), obj=value)

    def _save_variables(self, values: Variables) -> None:
        self.save_reduce(dict, (), obj=values)
        for label, value in values.items():
            try:
                self.assign(label, operator.setitem, values, label, value)
            except Refusal as refusal:
                refusal.label = label
                raise
        self.result.individuals = [
            value
            for key, (_, value) in self.memo.items()
            if bulk.is_individual(value) and type(value) is not Globals
            if key not in self.options.references
        ]
        self.packs = False
        self.call(operator.setitem, values, rebuild.INDIVIDUALS, self.result.individuals)

    def _save_named(self, value: Any) -> None:
        if id(value) not in self.options.copied and (home := home_of(value)):
            self.result.modules.add(home)
            PythonPickler.save_global(self, value, getattr(value, "__qualname__", value.__name__))
        elif registered := classes.implementations(value):
            self.save_reduce(functools.singledispatch, (value.__wrapped__,), obj=value)
            for cls, function in registered.items():
                self.call(rebuild.register_implementation, value, cls, function)
        elif isinstance(value, types.FunctionType):
            save_function(self, value)
        elif isinstance(value, functools._lru_cache_wrapper):
            options = value.cache_parameters()
            parts = (value.__wrapped__, options["maxsize"], options["typed"])
            self.save_reduce(rebuild.cached_function, parts, obj=value)
        elif not isinstance(value, type):
            save_type_variable(self, value)
        elif classes.travels_by_value(value):
            save_class(self, value)
        elif value in (type(None), type(...), type(NotImplemented)):
            PythonPickler.save_type(self, value)
        else:
            self._save_other(value)


def _is_file(kind: type) -> bool:
    return issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO)
