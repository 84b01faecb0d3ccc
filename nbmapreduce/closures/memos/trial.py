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

from nbmapreduce.closures.changes import Holder
from nbmapreduce.closures.memos.fast_forward import wound_forward
from nbmapreduce.closures.memos.witness import Call, Witness, same
from nbmapreduce.closures.scope import TaskScope
from nbmapreduce.core.errors import UsageError

Unobserved = Callable[[], AbstractContextManager[object]]
Changes = dict[Holder, list[str]]
SETTLES_WITHIN = 3  # calls on one record; a bounded memo may drop an entry in each of the first two
SHOWN = 3  # of the changed variables


def judge(scope: TaskScope, witnesses: Sequence[Witness], unobserved: Unobserved) -> list[str]:
    """Warnings about what the task did to captured values. Raises if answers depend on that."""
    for refusal in scope.refusals:
        raise refusal
    for loan in scope.loans.values():
        loan.check()
    changes = {
        holder: names
        for loaded in scope.loaded
        for holder in scope.holders_of(loaded)
        if (names := holder.changed(thorough=loaded.is_due()))
    }
    for witness in witnesses:
        witness.loaded.is_quiet = not changes
    if not changes:
        scope.judged = True
        return []
    changed = [each for each in scope.loaded if changes.keys() & scope.holders_of(each)]
    trials = [
        _Trial(scope, witness, unobserved, reached)
        for witness in witnesses
        if witness.calls
        if (reached := {h: changes[h] for h in witness.holders() if h in changes})
    ]
    # With no call to repeat, nothing shows that a change is a memo's.
    logs = {h: names for h, names in changes.items() if not any(h in t.changes for t in trials)}
    spoiled = scope.loaded
    try:
        for trial in trials:
            logs |= trial.call_again()
        spoiled = [each for each in changed if logs.keys() & scope.holders_of(each)]
        for trial in trials:
            if trial.doubts:
                spoiled = changed
                trial.compare_with_fresh_copies()
    except BaseException:
        spoiled = scope.loaded
        raise
    finally:
        for loaded in spoiled:
            scope.spoil(loaded)
    scope.judged = True
    return [_warning(label) for label in _labels(logs)[:SHOWN]]


class _Trial:
    """Of one function, and the changed variables that it can reach."""

    def __init__(
        self, scope: TaskScope, witness: Witness, unobserved: Unobserved, changes: Changes
    ) -> None:
        self._scope, self._witness, self._unobserved = scope, witness, unobserved
        self.changes, self._calls = changes, witness.calls
        self._values = [holder.read().get(name) for holder in changes for name in changes[holder]]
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
        changes = {holder: holder.changed(among=names) for holder, names in self.changes.items()}
        for holder, names in changes.items():
            holder.accept(names)
        return {holder: names for holder, names in changes.items() if names}

    def call_again(self) -> Changes:
        """The variables that go on changing. Sets `doubts` if an answer may depend on a change."""
        unexplained = self._unexplained()
        for holder, names in self.changes.items():
            holder.accept(names)
        with self._unobserved():
            function = self._witness.restarted(self._witness.loaded)
        self._later.append(answers := self._answers(function, self._calls))
        logs = self._unsettled(function) if self._accept() else {}
        if any(_is_generator(holder.read().get(name)) for holder in logs for name in logs[holder]):
            raise _refusal(_labels(logs), self._values)  # even if these few draws fell alike
        if self._witness.closure.id in self._scope.job.cleared and not logs:
            return unexplained
        differing = [
            c for c, answer in zip(self._calls, answers, strict=True) if not c.agrees(answer)
        ]
        self.doubts = any(logs or not self._varies(function, call) for call in differing)
        if logs:
            # A counter may show only when it reaches a limit, in a later task's share of the job.
            run = lambda: self._answers(function, self._calls)  # noqa: E731
            self._later += wound_forward(list(logs), run)
            self.doubts |= not all(same(answers, later) for later in self._later)
        elif not self.doubts and self._witness.closure.id not in self._scope.job.ordered:
            self.doubts = self._depends_on_order(function)
        return logs or unexplained

    def _unexplained(self) -> Changes:
        """Tallies that moved in calls which went unnoted, so that no trial can call them memos."""
        if any(call.changes for call in self._calls):
            for holder, names in self.changes.items():
                holder.tried.update(names)
        moved = {
            holder: [name for name in names if name not in holder.tried and holder.tallies(name)]
            for holder, names in self.changes.items()
        }
        return {holder: names for holder, names in moved.items() if names}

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
            self._scope.job.ordered.add(self._witness.closure.id)
        return False

    def _fresh_answers(self, calls: Sequence[Call]) -> list[Any]:
        for loaded in self._witness.reach():
            self._scope.spoil(loaded)
        for loan in self._scope.loans.values():
            loan.restore()
        with self._unobserved():
            self._scope.install_again()
            loaded = self._witness.load(fresh=True)
            function = self._witness.restarted(loaded)
        answers = self._answers(function, calls)
        for each in (loaded, *self._witness.reach()):
            self._scope.spoil(each)
        return answers

    def compare_with_fresh_copies(self) -> None:
        fresh = self._fresh_answers(self._calls)
        others = self._later or [self._fresh_answers(self._calls[::-1])[::-1]]
        differ = {n for other in others for n in range(len(fresh)) if not same(fresh[n], other[n])}
        if differ:
            again = self._fresh_answers(self._calls)
            if any(same(fresh[n], again[n]) for n in differ):
                raise _refusal(_labels(self.changes), self._values)
        self._scope.job.cleared.add(self._witness.closure.id)


def _labels(changes: Changes) -> list[str]:
    labels = (holder.prefix + name for holder, names in changes.items() for name in names)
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
