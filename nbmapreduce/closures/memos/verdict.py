"""Captured state may be a memo, and nothing more. After each task, this decides which it is.

If the task changed a captured variable, `replay.py` calls its function again on a few records:

    the answers depend on the state              a counter, a seen set     the job fails
    it goes on changing, or is never read        a log, a statistic        a warning, and dropped
    neither                                      a memo, a lazy loader     kept for later tasks
"""

from collections.abc import Iterable, Sequence
from itertools import product

from nbmapreduce.closures.changes import Snapshot
from nbmapreduce.closures.memos.recorder import CallRecorder
from nbmapreduce.closures.memos.replay import Replay, Unobserved, is_generator
from nbmapreduce.closures.memos.tripwires import Variable
from nbmapreduce.closures.scope import Loaded, TaskScope
from nbmapreduce.core.errors import UsageError

SHOWN = 3  # of the changed variables


def check_state(
    scope: TaskScope, recorders: Sequence[CallRecorder], unobserved: Unobserved
) -> list[str]:
    """Warnings about what the task did to captured values. Raises if answers depend on that."""
    for refusal in scope.refusals:
        raise refusal
    for patch in scope.patches.values():
        patch.check()
    changed = [
        (namespace, name)
        for loaded in scope.loaded
        for namespace in scope.namespaces_of(loaded)
        for name in namespace.changed(thorough=loaded.is_due())
    ]
    captured = {(namespace, name): namespace.variables.get(name) for namespace, name in changed}
    replays = []
    for recorder in recorders:
        recorder.loaded.is_quiet = not changed
        if recorder.calls and (changed or recorder.loaded.memos):
            namespaces = recorder.namespaces()
            reached = [variable for variable in changed if variable[0] in namespaces]
            if reached or (recorder.loaded.memos and recorder.is_sampled):
                replays.append(Replay(scope, recorder, unobserved, reached))
    # With no call to repeat, nothing shows that a change is a memo's.
    logs = [each for each in changed if not any(each in replay.changed for replay in replays)]
    dirty = list(scope.loaded)
    try:
        for replay in replays:
            logs += replay.run()
        for variable, recorder in product(dict.fromkeys([*logs, *changed]), recorders):
            copy = _other_copy(recorder, variable, captured.get(variable))
            if not copy or copy in changed:
                continue
            other = None if recorder.is_stateless else Replay(scope, recorder, unobserved, [])
            if (
                other is None
                or (variable in logs and other.reads(copy))
                or other.answers_otherwise_with(copy, variable)
            ):
                raise _shared_between_steps(variable[1])
        for replay in replays:
            if replay.answers_depend_on_state():
                raise _refusal(replay)
        dirty = _holding(scope, [*logs, *(each for replay in replays for each in replay.dirty)])
    finally:
        for loaded in dirty:
            scope.discard(loaded)
    scope.checked = True
    return [_warning(label) for label in _labels(logs)]


def _other_copy(
    recorder: CallRecorder, variable: Variable, captured: Snapshot | None
) -> Variable | None:
    """Where this function has its own copy of a notebook's variable that another has changed."""
    namespace, name = variable
    if captured is None or not namespace.is_globals:
        return None
    for other in recorder.loaded.namespaces.values():
        if other is not namespace and other.is_globals and name in other.variables:
            return None if captured.differs(other.read().get(name), True) else (other, name)
    return None


def _shared_between_steps(name: str) -> UsageError:
    return UsageError(
        f"One step changes `{name}` and another reads it, but each step works on its own copy. "
        "Pass the values on in the records, or compute them in a job of their own first."
    )


def _holding(scope: TaskScope, variables: list[Variable]) -> list[Loaded]:
    namespaces = {namespace for namespace, _ in variables}
    return [each for each in scope.loaded if not namespaces.isdisjoint(each.namespaces.values())]


def _labels(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(namespace.prefix + name for namespace, name in variables))[:SHOWN]


def _warning(label: str) -> str:
    return (
        f"A function changed `{label}`, but each task works on its own copy, so neither the "
        "notebook nor other tasks see the change. To count, use counters: mr.increment(name). "
        "To get values back, return them as records."
    )


def _refusal(replay: Replay) -> UsageError:
    if any(map(is_generator, replay.values)):
        instead = (
            "Each task would draw the same numbers. Use the functions of random or numpy.random, "
            "or make a generator in a task class, seeded with mr.task().partition."
        )
    else:
        instead = (
            "To drop repeats use distinct(), to number records with_index(), to stop after some "
            "take(), and to keep a total or a first value per key reduce_by_key(). For a random "
            "choice per key, use mr.stable_hash(key). For state that is meant to last for one "
            "partition, use map_partitions or a task class."
        )
    names = " and ".join(f"`{label}`" for label in _labels(replay.state))
    return UsageError(
        f"A function changed {names}, and its answers depend on that. Each task works on its own "
        f"copy, so the result would depend on how the records are split among tasks. {instead}"
    )
