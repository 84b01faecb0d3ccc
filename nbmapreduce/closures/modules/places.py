"""Which modules a worker has, and which classes and functions it can import from them."""

import enum
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

from nbmapreduce.closures.modules.importer import ShippedLoader
from nbmapreduce.introspect.libraries import is_library_file


class Place(enum.Enum):
    INSTALLED = enum.auto()  # workers import it themselves
    LOCAL = enum.auto()  # it travels as source
    NOTEBOOK = enum.auto()  # running it again is no way to get it: its contents travel by value


def place_of_spec(spec: ModuleSpec) -> Place:
    if isinstance(spec.loader, ShippedLoader):
        return Place.LOCAL
    if not spec.has_location or spec.origin is None:
        folders = list(spec.submodule_search_locations or ())
        return Place.INSTALLED if all(map(is_library_file, folders)) else Place.LOCAL
    if is_library_file(spec.origin) or not spec.origin.endswith(".py"):
        return Place.INSTALLED
    # Another loader, such as pytest's, does more than run the source.
    return Place.LOCAL if isinstance(spec.loader, SourceFileLoader) else Place.NOTEBOOK


def place_of(name: object) -> Place:
    module = sys.modules.get(name) if isinstance(name, str) else None
    if module is None or name in ("__main__", "__mp_main__"):
        return Place.NOTEBOOK
    if spec := getattr(module, "__spec__", None):
        return place_of_spec(spec)
    # Extension modules make submodules that have no spec.
    parent = str(name).rpartition(".")[0]
    return Place.INSTALLED if place_of(parent) is Place.INSTALLED else Place.NOTEBOOK


def home_of(named: Any) -> str | None:
    """The module from which a worker can import this class or function, if there is one."""
    module = getattr(named, "__module__", None)
    if module is None or place_of(module) is Place.NOTEBOOK:
        return None
    found: Any = sys.modules[module]
    for part in getattr(named, "__qualname__", getattr(named, "__name__", "")).split("."):
        found = getattr(found, part, None)
    return str(module) if found is named else None


def module_of(function: FunctionType) -> ModuleType | None:
    """The importable module whose globals the function uses, if there is one."""
    name = function.__globals__.get("__name__", "")
    if place_of(name) is Place.NOTEBOOK or vars(sys.modules[name]) is not function.__globals__:
        return None
    return sys.modules[name]
