"""A bare `object()` travels as a name, so that each process has one object for it.

Stored records name `named` and `of_module`: keep them here.
"""

import functools
import importlib
import os
import sys
import threading
import types
from contextlib import suppress
from typing import Any

_by_name: dict[str, object] = {}
_names: dict[int, str] = {}  # by id, which `_by_name` keeps valid
_lock = threading.RLock()
_sweep_at = 1024


def reduce(sentinel: object) -> tuple[Any, tuple[str, ...]]:
    """For a pickler: the call that gives this sentinel in any process."""
    with _lock:
        if name := _names.get(id(sentinel)):
            return (of_module if ":" in name else named), (name,)
        home = _module_variables(len(sys.modules)).get(id(sentinel))
        if home and _variable(home) is sentinel:
            return of_module, (home,)
        name = os.urandom(12).hex()
        _remember(name, sentinel)
        return named, (name,)


def named(name: str) -> object:
    with _lock:
        if name not in _by_name:
            _remember(name, object())
        return _by_name[name]


def of_module(home: str) -> object:
    """The module's own sentinel, which its functions compare with. `home` is "module:variable"."""
    if home not in _by_name and _variable(home) is None:
        with suppress(ImportError):  # a local module travels only if a function uses it
            importlib.import_module(home.partition(":")[0])
    return _variable(home) or named(home)


def _variable(home: str) -> object | None:
    module, _, name = home.partition(":")
    value = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return value if type(value) is object else None


@functools.lru_cache(maxsize=1)
def _module_variables(modules_imported: int) -> dict[int, str]:
    """Where each sentinel is defined, by id. `sys.modules` lists a module before its users."""
    homes: dict[int, str] = {}
    for module_name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and vars(module).get("__file__"):
            variables = vars(module).copy()
            if module_name.startswith("__") or object not in map(type, variables.values()):
                continue
            for name, value in variables.items():
                if type(value) is object:
                    homes.setdefault(id(value), f"{module_name}:{name}")
    return homes


def _remember(name: str, sentinel: object) -> None:
    """Those that nothing else holds are forgotten now and then: no one could tell a new one."""
    global _sweep_at
    if len(_by_name) >= _sweep_at:
        for unused in [key for key in _by_name if sys.getrefcount(_by_name[key]) == 2]:
            del _names[id(_by_name.pop(unused))]
        _sweep_at = max(2 * len(_by_name), 1024)
    _by_name[name], _names[id(sentinel)] = sentinel, name
