"""Pickling a function by value: its code, then each variable that the code uses.

The function is written empty and then filled, so functions may refer to each other freely.
"""

import builtins
import re
import sys
from collections.abc import Hashable
from types import BuiltinFunctionType, FunctionType, ModuleType

from nbmapreduce.closures import classes, lookups, rebuild
from nbmapreduce.closures.capturing import bulk
from nbmapreduce.closures.capturing.writer import Writer
from nbmapreduce.closures.modules import discovery
from nbmapreduce.closures.modules.places import Place, home_of, module_of, place_of
from nbmapreduce.introspect.bytecode import facts_of, source_of


class Globals:
    """Loads as one dict, which the captured functions of one notebook share as their globals."""

    def __init__(self, name: str | None, package: str | None) -> None:
        self.name, self.package = name, package


def save_function(writer: Writer, function: FunctionType) -> None:
    code, variables, cells = function.__code__, function.__globals__, function.__closure__ or ()
    facts, package = facts_of(code), variables.get("__package__")
    # A lambda that uses only built-ins needs none of the module that it was written in.
    module = module_of(function) if _needs_globals(function) else None
    scope = module or writer.namespaces.setdefault(
        id(variables), Globals(variables.get("__name__"), package)
    )
    writer.save_reduce(rebuild.function, (code, scope, *cells), obj=function)
    writer.result.modules.update(discovery.imported_names(facts.imports, package))
    if not lookups.IMPORTING.isdisjoint(facts.names):
        writer.result.modules.update(discovery.imported_by_name(code))
    own = classes.is_notebook_code(function)
    watched = own or place_of(variables.get("__name__")) is Place.LOCAL
    for name, cell in zip(code.co_freevars, cells, strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
        if name == "__classdict__":  # the class's live namespace, to which Python adds as it goes
            value = {key: each for key, each in value.items() if key not in classes.AUTOMATIC}
        _note_use(writer, value, own, facts.names)
        if writer.first_time(cell):
            writer.assign(name, rebuild.set_cell, cell, watched, name, value)
    names = () if module else facts.globals
    if not lookups.LOOKING_UP.isdisjoint(names):
        names = (*names, *_save_lookups(writer, function, scope))
    for name in names:
        if name in variables and name not in ("__builtins__", "__name__"):
            _note_use(writer, variables[name], own, facts.names)
            if writer.first_time(variables, name):
                writer.assign(name, rebuild.set_global, scope, name, variables[name])
        elif name == "hash" and code.co_name != "__hash__" and writer.first_time(variables, name):
            writer.assign(name, rebuild.set_global, scope, name, hash)  # see `reduce_hash`
    for name, value in _attributes(function).items():
        label = f"{function.__name__}.{name}" if name.endswith("defaults__") else None
        writer.assign(label, setattr, function, name, value)


def stand_alone_key(value: object) -> Hashable | None:
    """All that decides the pickle of a function that holds and uses nothing but its own code.

    None for anything else. Most lambdas are such functions, and so is `operator.add`.
    """
    if type(value) is BuiltinFunctionType and type(value.__self__) is ModuleType:
        return value
    if type(value) is not FunctionType or value.__closure__ or _attributes(value):
        return None
    facts, variables = facts_of(value.__code__), value.__globals__
    imports = facts.imports or not lookups.IMPORTING.isdisjoint(facts.names)
    if imports or _needs_globals(value) or home_of(value):
        return None
    source = source_of(value.__code__)
    return facts.marshalled, source, variables.get("__name__"), variables.get("__package__")


def save_module(writer: Writer, module: ModuleType) -> None:
    if _is_importable(module):
        writer.result.modules.add(module.__name__)
        writer.save_reduce(rebuild.module, (module.__name__,), obj=module)
    else:  # `_save_mentions` fills it
        writer.save_reduce(rebuild.empty_module, (module.__name__,), obj=module)


def _is_importable(module: ModuleType) -> bool:
    name = module.__name__
    return sys.modules.get(name) is module and place_of(name) is not Place.NOTEBOOK


def _save_mentions(writer: Writer, module: ModuleType, names: frozenset[str]) -> None:
    """The parts of a module that a function names, and that importing it does not bring."""
    if _is_importable(module):
        for name in discovery.mentioned_submodules(module, names):
            if place_of(name) is not Place.NOTEBOOK:
                writer.result.modules.add(name)
                writer.call(rebuild.module, name)
        return
    for name in sorted(names & vars(module).keys()):
        if writer.first_time(module, name):
            writer.assign(f"{module.__name__}.{name}", setattr, module, name, vars(module)[name])


def _save_lookups(writer: Writer, function: FunctionType, scope: object) -> list[str]:
    """For `globals()` and `eval`: the variables that its strings name, if they can travel."""
    variables = function.__globals__
    if writer.first_time(variables, "globals()"):
        # IPython adds `_i7` and `_7` for each cell, which would make every capture differ.
        names = [n for n in list(variables) if not re.fullmatch(r"_i?\d+|__\w+__", n)]
        with writer.without_packing():
            writer.call(lookups.guard, scope, tuple(sorted(names)))
    return [
        name
        for name in lookups.names_in_text(function.__code__)
        if name in variables
        if isinstance(variables[name], classes.CODE) or bulk.pack(variables[name], None)
    ]


def _note_use(writer: Writer, value: object, own: bool, names: frozenset[str]) -> None:
    """A method that uses a notebook's variable makes its class depend on when it was captured."""
    if isinstance(value, ModuleType):
        _save_mentions(writer, value, names)
    elif own and writer.open_classes and value is not writer.open_classes[-1]:
        imported = isinstance(value, classes.CODE) and home_of(value)
        writer.result.stateful |= not imported


def _needs_globals(function: FunctionType) -> bool:
    facts, variables = facts_of(function.__code__), function.__globals__
    return bool(facts.rebound) or any(
        name in variables or name in lookups.LOOKING_UP or not hasattr(builtins, name)
        for name in facts.globals
    )


def _attributes(function: FunctionType) -> dict[str, object]:
    """Those that differ from what a new function with the same code has."""
    code = function.__code__
    usual = {
        "__name__": code.co_name,
        "__qualname__": code.co_qualname,
        "__module__": function.__globals__.get("__name__"),
    }
    attributes = {name: getattr(function, name) for name in usual}
    attributes = {name: value for name, value in attributes.items() if value != usual[name]}
    for name in ("__doc__", "__defaults__", "__kwdefaults__", "__annotations__"):
        if value := getattr(function, name):
            attributes[name] = value
    return attributes | vars(function)
