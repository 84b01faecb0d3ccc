"""Keeps pandas, which is slow to import, out of a task process whose job does not use it.

This needs an import hook, so it is only for processes of our own: never the notebook's, nor a Dask
worker.

pyarrow's Python layer imports pandas at its first conversion of anything. So it is made to look
while pandas is out of sight, and to look again as soon as anybody really imports it.

Its C++ layer looks only once, so pandas must never be hidden from it, or `pd.NA` would go
unrecognised for good. It looks in `Array.to_numpy` and when it infers a type, as for a bare Python
number in a compute call. Use `codec.to_numpy`, and give every array and scalar its type.
"""

import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pyarrow as pa


class _PandasFinder:
    def __init__(self) -> None:
        self.hidden_from: int | None = threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "pandas":
            return None
        if self.hidden_from == threading.get_ident():
            raise ImportError(name)
        spec = PathFinder.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                pa.lib._pandas_api.pd  # noqa: B018 - makes pyarrow look again

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec


def defer_pandas() -> None:
    """Call before pyarrow's first conversion."""
    if not hasattr(pa.lib, "_pandas_api"):  # private: without it, a first task is just slower
        return
    finder = _PandasFinder()
    sys.meta_path.insert(0, finder)
    try:
        pa.lib._pandas_api.have_pandas  # noqa: B018 - makes pyarrow look
    finally:
        finder.hidden_from = None
