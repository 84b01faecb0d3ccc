"""Capturing functions in the notebook, with all that they refer to, and loading them in tasks.

    capturing/   in the notebook: pickles a function, its variables, classes and local modules
    loading/     in a task: installs those classes and modules, and loads the function
    memos/       after a task: decides whether a change to a captured value was harmless
    modules/     finds local modules, and imports them from the source that came with a job

`scope.py` holds what a task has loaded, `loaders.py` the models that outlast a job, and
`rebuild.py` the functions that the pickles call.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nbmapreduce.closures.capturing.in_records import note_module, reduce_named
from nbmapreduce.closures.loading.closure import Closure, install, is_task_class
from nbmapreduce.closures.records import dump_exception, load_exception
from nbmapreduce.closures.scope import PROCESS, at_task_end, forget_job, may_share_state, task_scope
from nbmapreduce.records import pickling

if TYPE_CHECKING:
    from nbmapreduce.closures.capturing.capture import capture, definitions
    from nbmapreduce.closures.capturing.storing import setup_to_store, with_running_modules
    from nbmapreduce.closures.capturing.upgrading import for_this_python
    from nbmapreduce.closures.capturing.versions import clash, merged, renewed
    from nbmapreduce.closures.memos.recorder import CallRecorder
    from nbmapreduce.closures.memos.verdict import check_state

pickling.reduce_named = reduce_named
pickling.note_module = note_module

# A task process only loads, so the rest is imported at its first use.
_LATER = {
    "capturing.capture": ("capture", "definitions"),
    "capturing.storing": ("setup_to_store", "with_running_modules"),
    "capturing.upgrading": ("for_this_python",),
    "memos.verdict": ("check_state",),
    "memos.recorder": ("CallRecorder",),
    "capturing.versions": ("clash", "merged", "renewed"),
}

__all__ = [
    "PROCESS",
    "Closure",
    "CallRecorder",
    "at_task_end",
    "capture",
    "clash",
    "definitions",
    "dump_exception",
    "for_this_python",
    "forget_job",
    "install",
    "is_task_class",
    "check_state",
    "load_exception",
    "may_share_state",
    "merged",
    "renewed",
    "setup_to_store",
    "task_scope",
    "with_running_modules",
]


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            home = importlib.import_module(f"{__name__}.{module}")
            return globals().setdefault(name, getattr(home, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
