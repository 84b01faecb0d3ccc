"""Captured state may be a memo, and nothing more. This tells which it is, by behaviour.

After a task that changed a captured variable, its function is called again on a few records:

    the same answers, and no further change     a memo or lazy loader   kept for later tasks
    the same answers, and it changes again      a log or statistic      a warning, and dropped
    another answer                              a counter, a seen set   the job fails

An answer may also differ through the clock or a random number. So before a job fails, fresh copies
of the function must agree with each other, and disagree with the used one.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from nbmapreduce.closures.changes import Namespace
from nbmapreduce.closures.memos.fast_forward import fast_forwarded
from nbmapreduce.closures.memos.recorder import Call, CallRecorder, same
from nbmapreduce.closures.scope import TaskScope
from nbmapreduce.core.errors import UsageError

Unobserved = Callable[[], AbstractContextManager[object]]
Changes = dict[Namespace, list[str]]
SETTLES_WITHIN = 3  # calls on one record; a bounded memo may drop an entry in each of the first two
SHOWN = 3  # of the changed variables


def check_state(
    scope: TaskScope, recorders: Sequence[CallRecorder], unobserved: Unobserved
) -> list[str]:
    """Warnings about what the task did to captured values. Raises if answers depend on that."""
    for refusal in scope.refusals:
        raise refusal
    for patch in scope.patches.values():
        patch.check()
    changes = {
        namespace: names
        for loaded in scope.loaded
        for namespace in scope.namespaces_of(loaded)
        if (names := namespace.changed(thorough=loaded.is_due()))
    }
    for recorder in recorders:
        recorder.loaded.is_quiet = not changes
    if not changes:
        scope.checked = True
        return []
    changed = [each for each in scope.loaded if changes.keys() & scope.namespaces_of(each)]
    replays = [
        _Replay(scope, recorder, unobserved, reached)
        for recorder in recorders
        if recorder.calls
        if (reached := {h: changes[h] for h in recorder.namespaces() if h in changes})
    ]
    # With no call to repeat, nothing shows that a change is a memo's.
    logs = {h: names for h, names in changes.items() if not any(h in t.changes for t in replays)}
    dirty = scope.loaded
    try:
        for replay in replays:
            logs |= replay.call_again()
        dirty = [each for each in changed if logs.keys() & scope.namespaces_of(each)]
        for replay in replays:
            if replay.doubts:
                dirty = changed
                replay.compare_with_fresh_copies()
    except BaseException:
        dirty = scope.loaded
        raise
    finally:
        for loaded in dirty:
            scope.discard(loaded)
    scope.checked = True
    return [_warning(label) for label in _labels(logs)[:SHOWN]]


class _Replay:
    """Of one function, and the changed variables that it can reach."""

    def __init__(
        self, scope: TaskScope, recorder: CallRecorder, unobserved: Unobserved, changes: Changes
    ) -> None:
        self._scope, self._recorder, self._unobserved = scope, recorder, unobserved
        self.changes, self._calls = changes, recorder.calls
        self._values = [
            namespace.read().get(name) for namespace in changes for name in changes[namespace]
        ]
        self.doubts = False
        self._later: list[list[Any]] = []  # answers to the calls, from states that follow the task

    def _answers(self, function: Any, calls: Sequence[Call]) -> list[Any]:
        answers = []
        for call in calls:
            with self._unobserved():  # each entry draws the same random numbers
                answers.append(call.again(function))
        return answers

    def _accept(self) -> Changes:
        """What has changed since the last time."""
        changes = {
            namespace: namespace.changed(among=names) for namespace, names in self.changes.items()
        }
        for namespace, names in changes.items():
            namespace.accept(names)
        return {namespace: names for namespace, names in changes.items() if names}

    def call_again(self) -> Changes:
        """The variables that go on changing. Sets `doubts` if an answer may depend on a change."""
        unexplained = self._unexplained()
        for namespace, names in self.changes.items():
            namespace.accept(names)
        with self._unobserved():
            function = self._recorder.restarted(self._recorder.loaded)
        self._later.append(answers := self._answers(function, self._calls))
        logs = self._unsettled(function) if self._accept() else {}
        if any(
            _is_generator(namespace.read().get(name))
            for namespace in logs
            for name in logs[namespace]
        ):
            raise _refusal(_labels(logs), self._values)  # even if these few draws fell alike
        if self._recorder.closure.id in self._scope.job.repeatable and not logs:
            return unexplained
        differing = [
            c for c, answer in zip(self._calls, answers, strict=True) if not c.agrees(answer)
        ]
        self.doubts = any(logs or not self._varies(function, call) for call in differing)
        if logs:
            # A counter may show only when it reaches a limit, in a later task's share of the job.
            run = lambda: self._answers(function, self._calls)  # noqa: E731
            self._later += fast_forwarded(list(logs), run)
            self.doubts |= not all(same(answers, later) for later in self._later)
        elif not self.doubts and self._recorder.closure.id not in self._scope.job.order_free:
            self.doubts = self._depends_on_order(function)
        return logs or unexplained

    def _unexplained(self) -> Changes:
        """Tallies that moved in calls which went unnoted, so that no trial can call them memos."""
        if any(call.changes for call in self._calls):
            for namespace, names in self.changes.items():
                namespace.tried.update(names)
        moved = {
            namespace: [
                name for name in names if name not in namespace.tried and namespace.tallies(name)
            ]
            for namespace, names in self.changes.items()
        }
        return {namespace: names for namespace, names in moved.items() if names}

    def _unsettled(self, function: Any) -> Changes:
        """What still changes when one record comes several times in a row."""
        for call in self._calls:
            for _ in range(SETTLES_WITHIN):
                self._answers(function, [call])
                if not (changes := self._accept()):
                    break
            else:
                return changes
        return {}

    def _varies(self, function: Any, call: Call) -> bool:
        """Whether the answer varies though the state does not, as with the clock."""
        with self._unobserved():
            call.again(function)  # which leaves the state as this record leaves it
            varies = not same(call.again(function), call.again(function))
        self._accept()
        return varies

    def _depends_on_order(self, function: Any) -> bool:
        """`ids.setdefault(word, len(ids))` passes for a memo, until an entry is made again."""
        for call in [call for call in self._calls if call.new_keys][1:2]:
            before = self._answers(function, [call])
            entries = [(memo, key, memo.pop(key)) for memo, key in call.new_keys if key in memo]
            after = self._answers(function, [call])
            for memo, key, value in entries:
                memo[key] = value
            self._accept()
            if not same(before, after):
                self._later = []  # the used copy has been tampered with, and proves nothing
                return True
            self._scope.job.order_free.add(self._recorder.closure.id)
        return False

    def _fresh_answers(self, calls: Sequence[Call]) -> list[Any]:
        for loaded in self._recorder.reach():
            self._scope.discard(loaded)
        for patch in self._scope.patches.values():
            patch.restore()
        with self._unobserved():
            self._scope.install_again()
            loaded = self._recorder.load(fresh=True)
            function = self._recorder.restarted(loaded)
        answers = self._answers(function, calls)
        for each in (loaded, *self._recorder.reach()):
            self._scope.discard(each)
        return answers

    def compare_with_fresh_copies(self) -> None:
        fresh = self._fresh_answers(self._calls)
        others = self._later or [self._fresh_answers(self._calls[::-1])[::-1]]
        differ = {n for other in others for n in range(len(fresh)) if not same(fresh[n], other[n])}
        if differ:
            again = self._fresh_answers(self._calls)
            if any(same(fresh[n], again[n]) for n in differ):
                raise _refusal(_labels(self.changes), self._values)
        self._scope.job.repeatable.add(self._recorder.closure.id)


def _labels(changes: Changes) -> list[str]:
    labels = (namespace.prefix + name for namespace, names in changes.items() for name in names)
    return list(dict.fromkeys(labels))


def _warning(label: str) -> str:
    return (
        f"A function changed `{label}`, but each task works on its own copy, so neither the "
        "notebook nor other tasks see the change. To count, use counters: mr.increment(name). "
        "To get values back, return them as records."
    )


def _is_generator(value: object) -> bool:
    """Of random numbers, or a method of one."""
    module = type(getattr(value, "__self__", value)).__module__
    return module == "random" or module.startswith("numpy.random")


def _refusal(labels: list[str], values: list[Any]) -> UsageError:
    if any(map(_is_generator, values)):
        instead = (
            "Each task would draw the same numbers. Use the functions of random or numpy.random, "
            "or make a generator in a task class, seeded with mr.task().partition."
        )
    else:
        instead = (
            "To drop repeats use distinct(), to number records with_index(), to stop after some "
            "take(), and to keep a total per key reduce_by_key(). For state that is meant to last "
            "for one partition, use map_partitions or a task class."
        )
    names = " and ".join(f"`{label}`" for label in labels[:SHOWN])
    return UsageError(
        f"A function changed {names}, and its answers depend on that. Each task works on its own "
        f"copy, so the result would depend on how the records are split among tasks. {instead}"
    )
