"""Settings for a library that is slow to import, which wait until something else imports it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], object]


class _Waiting(dict[str, Action]):
    """A finder for `sys.meta_path`, which lets the others find and then extends their loader."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if (action := self.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self[name] = action
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if latest := self.pop(module.__name__, None):
                    latest(module)

            loader.exec_module = exec_module
        return spec


_waiting = _Waiting()


def after_import(module: str, action: Action) -> None:
    """It replaces any earlier action for the module."""
    _waiting[module] = action
    if not any(finder is _waiting for finder in sys.meta_path):
        sys.meta_path.insert(0, _waiting)


def stop_waiting() -> None:
    """Leave the import system as it was found."""
    _waiting.clear()
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _waiting]
