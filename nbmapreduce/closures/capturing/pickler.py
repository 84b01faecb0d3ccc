"""A pickler that gets the notebook's functions, globals and classes right.

Functions and classes are written empty and then filled, so they may refer to each other freely.
What it has no rule for is left to dill, which is imported only then.
"""

import abc
import enum
import functools
import io
import operator
import pickle
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from nbmapreduce.closures import classes, lookups, rebuild
from nbmapreduce.closures.capturing import bulk, recipes
from nbmapreduce.closures.capturing.refusals import Refusal
from nbmapreduce.closures.modules import discovery
from nbmapreduce.closures.modules.places import Place, home_of, module_of, place_of
from nbmapreduce.core.generators import reduce_generator
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.introspect.bytecode import facts_of, source_of
from nbmapreduce.records import pickling, sentinels

PACK_FROM = 2 * KB  # smaller data stays in the main pickle, where shared parts stay shared
LARGE_FROM = MB
ENUM_INTERNALS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
CONTAINERS = (tuple, list, set, frozenset, str, bytes)
Plain: Any = pickle._Pickler  # dill's base class
# By an object's id, the module and the variable that hold it, and its index if that is a list.
References = Mapping[int, tuple[str, str, int | None]]

_blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()


def one_copy(blob: Blob) -> Blob:
    """Each step captures a value anew, but while it is unchanged they share its blob."""
    return _blobs.setdefault(blob.id, blob)


class Pickled:
    def __init__(self) -> None:
        self.data = b""
        self.large: dict[str, Blob] = {}
        self.classes: dict[str, type] = {}  # by token
        self.modules: set[str] = set()
        self.stateful = False  # some class depends on variables
        self.objects: Collection[int] = ()  # the ids of those that it copies
        self.individuals: list[object] = []


class Manner(NamedTuple):
    role: str
    # By id, for all the pickles of one capture, so that each large value is serialised once.
    packed: dict[int, tuple[bulk.Packed, object]]
    private: type | None = None  # a task class, of which each load makes its own copy
    in_record: bool = False  # it has no blobs beside it, and its classes were defined ahead of it
    references: References = types.MappingProxyType({})  # what is not copied
    copied: Collection[int] = ()  # the ids of functions that are, though they seem importable
    fragile: bulk.Fragile | None = None


class Variables(dict[str, object]):
    """Values by label, which large ones and refusals are named by. It loads as a dict.

    Under `rebuild.INDIVIDUALS`, that also lists the objects in them that are compared by identity.
    """


def dump(root: object, manner: Manner) -> Pickled:
    # Importing dill changes its base class too, which then works only as dill's.
    kind, packs = _dill_pickler() if "dill" in sys.modules else _Pickler, True
    while True:
        try:
            return kind(manner, packs).run(root)
        except _NeedsDill:
            kind = _dill_pickler()
        except _SharedIndividual:
            packs = False
        except Refusal as refusal:
            raise refusal.explain(manner.role) from refusal.reason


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


class _Pickler(Plain):  # type: ignore[misc]
    def __init__(self, manner: Manner, packs: bool) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickling.PROTOCOL)
        self._recurse = True  # dill's setting: it must not copy all of a function's globals
        self._manner, self._packs = manner, packs
        self._result = Pickled()
        self._namespaces: dict[int, _Namespace] = {}
        self._written: set[tuple[int, str]] = set()
        self._packed_individuals: set[int] = set()
        self._plain_will_do = False  # within a value that C pickle has written
        self._scaffolding: tuple[object, ...] = ()
        self._variable = manner.role
        self._open_classes: list[type] = []
        self._postponed: list[Callable[[], None]] = []

    def run(self, root: object) -> Pickled:
        self._lists = type(root) is Variables  # its individuals, which a packed value would hide
        self.dump(root)
        self._result.data = self._file.getvalue()
        self._result.objects = self.memo.keys() | self._packed_individuals
        return self._result

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        kind = type(value)
        short = kind in (str, bytes) and len(value) < LARGE_FROM
        if short or kind in classes.SCALARS or id(value) in self.memo:
            Plain.save(self, value)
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
        if reduction := sentinels.reduce(value) if kind is object else reduce_generator(value):
            self.save_reduce(*reduction, obj=value)
        elif reference := self._manner.references.get(id(value)):
            self.save_reduce(
                rebuild.variable, (sys.modules[reference[0]], *reference[1:]), obj=value
            )
        elif kind is Variables:
            self._save_variables(value)
        elif issubclass(kind, pickling.NAMED):
            self._save_named(value)
        elif issubclass(kind, types.ModuleType):
            self._save_module(value)
        elif kind is _Namespace:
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
        elif self._manner.fragile and self._manner.fragile(kind):
            raise Refusal(value)
        elif self._packs and not any(value is part for part in self._scaffolding):
            self._save_data(value)
        else:
            self._save_in_parts(value)

    def save_reduce(
        self, func: Any, args: Any, state: Any = None, *rest: Any, **named: Any
    ) -> None:
        # These two are used up by loading, so they must not become shared large values.
        outer, self._scaffolding = self._scaffolding, (args, state)
        super().save_reduce(func, args, state, *rest, **named)
        self._scaffolding = outer

    def _save_in_parts(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:  # dill compares each dict with the globals of __main__
            Plain.save_dict(self, value)
        elif kind in LOCKS:  # dill can load one as held, by a thread that does not exist
            self.save_reduce(LOCKS[kind], (), obj=value)
        elif kind is types.MethodType and not isinstance(value.__func__, types.FunctionType):
            self.save_reduce(*value.__reduce__(), obj=value)
        elif kind is types.BuiltinFunctionType and isinstance(value.__self__, types.ModuleType):
            Plain.save_global(self, value)
        elif issubclass(kind, BaseException) and (
            (reduction := pickling.reduce_exception(value)) is not NotImplemented
        ):
            self.save_reduce(*reduction, obj=value)
        else:
            self._save_other(value)

    def _save_other(self, value: object) -> None:
        if type(value) not in CONTAINERS and not self._plain_will_do:
            raise _NeedsDill
        Plain.save(self, value)

    def _save_data(self, value: object) -> None:
        known = self._manner.packed.get(id(value))
        packed = known[0] if known else bulk.pack(value, self._manner.fragile)
        if packed is None or self._manner.private in packed.classes:
            self._save_in_parts(value)
            return
        self._manner.packed[id(value)] = packed, value
        for cls in packed.classes:
            self.save(cls)
            self.write(pickle.POP)
        self._packs, self._plain_will_do = False, True  # none of its parts needs another try
        if id(value) in self.memo:  # a method of one of those classes refers to it
            Plain.save(self, value)
        elif len(packed.data) < (LARGE_FROM if self._lists and packed.individuals else PACK_FROM):
            self._save_in_parts(value)
        else:
            self._save_packed(value, packed)
        self._packs, self._plain_will_do = True, False

    def _save_packed(self, value: object, packed: bulk.Packed) -> None:
        elsewhere = (self.memo, self._packed_individuals, self._manner.references)
        if any(key in known for key in packed.individuals for known in elsewhere):
            raise _SharedIndividual
        self._packed_individuals.update(packed.individuals)
        self._result.modules |= packed.modules
        if len(packed.data) < LARGE_FROM or self._manner.in_record:
            self.save_reduce(pickle.loads, (packed.data[1:],), obj=value)
        else:
            blob = Blob.of(packed.data)
            self._result.large[blob.id] = one_copy(blob)
            self.save_reduce(rebuild.large_value, (blob.id, self._variable), obj=value)

    def _call(self, function: Callable[..., object], *args: object) -> None:
        self.save_reduce(function, args)
        self.write(pickle.POP)

    def _assign(self, label: str | None, setter: Callable[..., object], *args: object) -> None:
        """Call a setter whose last argument is the value of the variable `label`."""
        value = args[-1]
        if self._open_classes and not (
            isinstance(value, classes.CODE) or classes.is_constant(value)
        ):
            # Data may hold instances, and hashing those takes the class's methods.
            self._postponed.append(functools.partial(self._assign, label, setter, *args))
            return
        outer, self._variable = self._variable, label or self._variable
        try:
            self._call(setter, *args)
        except Refusal as refusal:
            if refusal.variable is None and label:
                refusal.variable = label
                del refusal.trail[-1]  # the setter's arguments
            raise
        self._variable = outer

    def _save_variables(self, values: Variables) -> None:
        self.save_reduce(dict, (), obj=values)
        for label, value in values.items():
            try:
                self._assign(label, operator.setitem, values, label, value)
            except Refusal as refusal:
                refusal.label = label
                raise
        self._result.individuals = [
            value
            for key, (_, value) in self.memo.items()
            if bulk.is_individual(value) and type(value) is not _Namespace
            if key not in self._manner.references
        ]
        self._packs = False
        self._call(operator.setitem, values, rebuild.INDIVIDUALS, self._result.individuals)

    def _first_time(self, owner: object, name: str = "") -> bool:
        count = len(self._written)
        self._written.add((id(owner), name))
        return len(self._written) > count

    def _save_named(self, value: Any) -> None:
        if id(value) not in self._manner.copied and (home := home_of(value)):
            self._result.modules.add(home)
            Plain.save_global(self, value, getattr(value, "__qualname__", value.__name__))
        elif registered := classes.implementations(value):
            self.save_reduce(functools.singledispatch, (value.__wrapped__,), obj=value)
            for cls, function in registered.items():
                self._call(rebuild.register_implementation, value, cls, function)
        elif isinstance(value, types.FunctionType):
            self._save_function(value)
        elif isinstance(value, functools._lru_cache_wrapper):
            options = value.cache_parameters()
            parts = (value.__wrapped__, options["maxsize"], options["typed"])
            self.save_reduce(rebuild.cached_function, parts, obj=value)
        elif not isinstance(value, type):
            self.save_reduce(rebuild.type_variable, recipes.type_variable_parts(value), obj=value)
        elif classes.travels_by_value(value):
            self._save_class(value)
        elif value in (type(None), type(...), type(NotImplemented)):
            Plain.save_type(self, value)
        else:
            self._save_other(value)

    def _save_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        if sys.modules.get(name) is module and place_of(name) is not Place.NOTEBOOK:
            self._result.modules.add(name)
            self.save_reduce(rebuild.module, (name,), obj=module)
        else:  # `_save_mentions` fills it
            self.save_reduce(rebuild.empty_module, (name,), obj=module)

    def _save_mentions(self, module: types.ModuleType, names: frozenset[str]) -> None:
        """The parts of a module that importing it does not bring."""
        by_name = sys.modules.get(module.__name__) is module
        if by_name and place_of(module.__name__) is not Place.NOTEBOOK:
            for name in discovery.mentioned_submodules(module, names):
                if place_of(name) is not Place.NOTEBOOK:
                    self._result.modules.add(name)
                    self._call(rebuild.module, name)
            return
        for name in sorted(names & vars(module).keys()):
            if self._first_time(module, name):
                self._assign(f"{module.__name__}.{name}", setattr, module, name, vars(module)[name])

    def _save_function(self, function: types.FunctionType) -> None:
        code, variables, cells = function.__code__, function.__globals__, function.__closure__ or ()
        facts = facts_of(code)
        # A lambda that uses only built-ins needs none of the module that it was written in.
        module = module_of(function) if recipes.needs_globals(function) else None
        package = variables.get("__package__")
        scope = module or self._namespaces.setdefault(
            id(variables), _Namespace(variables.get("__name__"), package)
        )
        self.save_reduce(rebuild.function, (code, scope, *cells), obj=function)
        self._result.modules.update(discovery.imported_names(facts.imports, package))
        if not lookups.IMPORTING.isdisjoint(facts.names):
            self._result.modules.update(discovery.imported_by_name(code))
        own = classes.is_notebook_code(function)
        watched = own or place_of(variables.get("__name__")) is Place.LOCAL
        for name, cell in zip(code.co_freevars, cells, strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self._note_use(value, own, facts.names)
            if self._first_time(cell):
                self._assign(name, rebuild.set_cell, cell, watched, name, value)
        names = () if module else facts.globals
        if not lookups.LOOKING_UP.isdisjoint(names):
            names = (*names, *self._save_lookups(function, scope))
        for name in names:
            if name in variables and name not in ("__builtins__", "__name__"):
                self._note_use(variables[name], own, facts.names)
                if self._first_time(variables, name):
                    self._assign(name, rebuild.set_global, scope, name, variables[name])
        for name, value in recipes.function_attributes(function).items():
            label = f"{function.__name__}.{name}" if name.endswith("defaults__") else None
            self._assign(label, setattr, function, name, value)

    def _save_lookups(self, function: types.FunctionType, scope: object) -> list[str]:
        """For `globals()` and `eval`: the variables that its text names, if they can travel."""
        variables = function.__globals__
        if self._first_time(variables, "globals()"):
            # IPython adds `_i7` and `_7` for each cell, which would make every capture differ.
            names = [n for n in list(variables) if not re.fullmatch(r"_i?\d+|__\w+__", n)]
            packs, self._packs = self._packs, False
            self._call(lookups.guard, scope, tuple(sorted(names)))
            self._packs = packs
        return [
            name
            for name in lookups.names_in_text(function.__code__)
            if name in variables
            if isinstance(variables[name], classes.CODE) or bulk.pack(variables[name], None)
        ]

    def _note_use(self, value: object, own: bool, names: frozenset[str]) -> None:
        if isinstance(value, types.ModuleType):
            self._save_mentions(value, names)
        elif own and self._open_classes and value is not self._open_classes[-1]:
            imported = isinstance(value, classes.CODE) and home_of(value)
            self._result.stateful |= not imported

    def _save_class(self, cls: type) -> None:
        token = None if cls is self._manner.private else classes.token_of(cls)
        if token and not (self._manner.in_record and cls in classes.made_in_task):
            self._result.classes[token] = cls
            if self._manner.in_record:
                self.save_reduce(pickling.class_of, (token,), obj=cls)
                return
        packs, self._packs = self._packs, False
        self._open_classes.append(cls)
        self.save_reduce(*recipes.empty_class(cls, token), obj=cls)
        if self._first_time(cls):  # its base's methods may have led here already
            self._fill_class(cls)
        self._open_classes.pop()
        self._packs = packs
        while self._postponed and not self._open_classes:
            postponed, self._postponed = self._postponed, []
            for assign in postponed:
                assign()

    def _fill_class(self, cls: type) -> None:
        attributes = classes.attributes_of(cls)
        self._call(rebuild.keep_attributes, cls, tuple(attributes))
        for name, value in attributes.items():
            self._result.stateful |= classes.is_state(name, value)
            self._assign(f"{cls.__name__}.{name}", rebuild.set_attribute, cls, name, value)
        if isinstance(cls, enum.EnumType):
            member: enum.Enum
            for member in cls.__members__.values():
                for name, value in vars(member).items():
                    if name not in ENUM_INTERNALS:
                        label = f"{cls.__name__}.{member.name}.{name}"
                        self._assign(label, rebuild.set_member_attribute, member, name, value)
        if isinstance(cls, abc.ABCMeta):
            registered = [reference() for reference in abc._get_dump(cls)[0]]  # type: ignore[attr-defined]
            for subclass in sorted(filter(None, registered), key=repr):
                self._call(rebuild.register_virtual, cls, subclass)


class _Namespace:
    """Stands for the globals that the captured functions of one notebook share."""

    def __init__(self, name: str | None, package: str | None) -> None:
        self.name, self.package = name, package


def _is_file(kind: type) -> bool:
    return issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO)
