"""Capturing functions in the notebook, with all that they refer to, and loading them in tasks."""

import importlib
from typing import TYPE_CHECKING, Any

from nbmapreduce.closures.capturing.in_records import reduce_named
from nbmapreduce.closures.loading.closure import Closure, install, is_task_class
from nbmapreduce.closures.records import dump_exception, load_exception
from nbmapreduce.closures.scope import PROCESS, at_task_end, forget_job, task_scope
from nbmapreduce.records import pickling

if TYPE_CHECKING:
    from nbmapreduce.closures.capturing.capture import capture, definitions
    from nbmapreduce.closures.capturing.storing import (
        names_in,
        setup_names,
        setup_to_store,
        with_running_modules,
    )
    from nbmapreduce.closures.capturing.versions import clash, merged, renewed
    from nbmapreduce.closures.memos.trial import judge
    from nbmapreduce.closures.memos.witness import Witness

pickling.reduce_named = reduce_named

# A task process only loads, so the rest is imported at its first use.
_LATER = {
    "capturing.capture": ("capture", "definitions"),
    "capturing.storing": ("names_in", "setup_names", "setup_to_store", "with_running_modules"),
    "memos.trial": ("judge",),
    "memos.witness": ("Witness",),
    "capturing.versions": ("clash", "merged", "renewed"),
}

__all__ = [
    "PROCESS",
    "Closure",
    "Witness",
    "at_task_end",
    "capture",
    "clash",
    "definitions",
    "dump_exception",
    "forget_job",
    "install",
    "is_task_class",
    "judge",
    "load_exception",
    "merged",
    "names_in",
    "renewed",
    "setup_names",
    "setup_to_store",
    "task_scope",
    "with_running_modules",
]


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
