"""Importing local modules from the source that came with a job."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from nbmapreduce.core.notebook_hash import notebook_hash
from nbmapreduce.introspect.bytecode import nested, receive_source


class ShippedModule(NamedTuple):
    name: str
    path: str | None  # None for a namespace package
    folders: tuple[str, ...] | None  # a package's `__path__`
    source: str
    state: dict[str, Any]  # the fields of a `ModuleState`. Stored modules have none


after_import: list[Callable[[ModuleType], None]] = []


class ShippedLoader:
    def __init__(self, module: ShippedModule) -> None:
        self.module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_source(self, name: str) -> str:
        return self.module.source

    def exec_module(self, module: ModuleType) -> None:
        shipped = self.module
        if shipped.path:
            receive_source(shipped.path, 1, shipped.source)
            code = compile(shipped.source, shipped.path, "exec", dont_inherit=True)
            if any("hash" in part.co_names for part in nested(code)):
                vars(module)["hash"] = notebook_hash
            exec(code, vars(module))
            for notify in after_import:
                notify(module)


class _Finder:
    def __init__(self) -> None:
        self.modules: dict[str, ShippedModule] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None:
            return None
        loader: Any = ShippedLoader(module)
        spec = ModuleSpec(name, loader, origin=module.path)
        spec.has_location = module.path is not None
        spec.submodule_search_locations = None if module.folders is None else list(module.folders)
        return spec


_preferred, _last_resort = _Finder(), _Finder()
_lock = threading.Lock()


def offer(modules: Sequence[ShippedModule], in_notebook: bool) -> None:
    """Make these the versions that an import gives. The notebook's own files stay ahead."""
    finder = _last_resort if in_notebook else _preferred
    with _lock:
        if modules and finder not in sys.meta_path:
            sys.meta_path.insert(len(sys.meta_path) if in_notebook else 0, finder)
        replaces = not in_notebook and would_replace(modules)
        finder.modules.update({module.name: module for module in modules})
        if replaces:
            forget_imports()


def would_replace(modules: Iterable[ShippedModule]) -> bool:
    return any(m.name in sys.modules and _preferred.modules.get(m.name) != m for m in modules)


def forget_imports() -> None:
    """Of all shipped modules, since any may hold names from another."""
    unload(list(_preferred.modules))


def unload(names: Iterable[str]) -> None:
    for name in names:
        module = sys.modules.pop(name, None)
        package, _, attribute = name.rpartition(".")
        if module and getattr(sys.modules.get(package), attribute, None) is module:
            delattr(sys.modules[package], attribute)
