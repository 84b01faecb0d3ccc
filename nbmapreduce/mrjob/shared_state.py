"""Class attributes and globals that a task changes.

mrjob's inline runner has one process, so a reducer sees what a mapper left in them. Here, as on
Hadoop, each task starts afresh, and a job that counts on more is refused.
"""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from nbmapreduce.closures.digests import is_users_cache
from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.errors import UsageError
from nbmapreduce.introspect.bytecode import facts_of
from nbmapreduce.mrjob.step import ROLES, MRStep


def leave_nothing_shared(job: Any, role: str) -> None:
    """When the job's mapper, combiner or reducer ends."""
    scope, changed = current_scope.get(), set[str]()
    if scope is None or scope.is_trial:
        return
    for loaded in scope.loaded:
        for namespace in scope.namespaces_of(loaded):
            values, names = namespace.read(), namespace.changed(thorough=loaded.is_due())
            if names := [name for name in names if not is_users_cache(values.get(name))]:
                changed.update(names)
                scope.discard(loaded)
    if changed:
        _refuse_later_readers(job, role, changed)


def _refuse_later_readers(job: Any, role: str, changed: set[str]) -> None:
    steps, number = job.steps(), job.options.step_num
    roles = [(step, each) for step in steps[number:] for each in ROLES][ROLES.index(role) + 1 :]
    own = _functions(job, _methods(steps[number], role))
    changed &= _names(own)  # another step may run in the same task
    for step, later in roles:
        sets_itself = _names(_functions(job, [step[f"{later}_init"]]))
        for reader in _functions(job, _methods(step, later)) - own:
            for name in sorted(changed & _names([reader]) - sets_itself):
                raise UsageError(
                    f"The {role} of step {number + 1} changes `{name}`, and {reader.__name__} uses "
                    "it later. Each task has its own class attributes and globals, as on Hadoop, "
                    "so it would not see the change. Yield the values as pairs, or give each task "
                    f"its own in {later}_init."
                )


def _methods(step: MRStep, role: str) -> list[Any]:
    return [step[role + part] for part in ("", "_raw", "_init", "_final")]


def _functions(job: Any, methods: Iterable[Any]) -> set[FunctionType]:
    """These, with the job's methods and its module's functions that they refer to."""
    found, waiting = set[FunctionType](), list(methods)
    while waiting:
        function = getattr(method := waiting.pop(), "__func__", method)
        if isinstance(function, FunctionType) and function not in found:
            found.add(function)
            for name in _names([function]):
                waiting += [getattr(type(job), name, None), function.__globals__.get(name)]
    return found


def _names(functions: Iterable[FunctionType]) -> set[str]:
    codes = [function.__code__ for function in functions]
    return {name for code in codes for name in (*facts_of(code).names, *code.co_freevars)}
