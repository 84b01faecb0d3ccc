"""Making a task's recorded calls again, to learn what its captured state is for.

A memo gives a record the same answer whatever came before it. So the calls are made from the state
that the task left, and in reverse order from the state that it began with. Answers may also differ
through the clock or a random number, so fresh copies of the function must confirm a difference.

No replay may repeat a write. A call ends where it would reach outside the process, or use a
connection or file that a variable holds, and then it shows nothing.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from nbmapreduce.closures.changes import UNCHANGING
from nbmapreduce.closures.digests import digest, is_users_cache, same
from nbmapreduce.closures.memos.checkpoint import Checkpoint, are_identical, items_of
from nbmapreduce.closures.memos.fast_forward import fast_forwarded
from nbmapreduce.closures.memos.recorder import Call, CallRecorder
from nbmapreduce.closures.memos.tripwires import Tripwire, Variable, WriteOnly, replaced
from nbmapreduce.closures.scope import Loaded, TaskScope
from nbmapreduce.core.effects import confined
from nbmapreduce.records.copies.copying import all_immutable

Unobserved = Callable[[], AbstractContextManager[object]]
Answers = list[Any]  # one for each recorded call
BLOCKED = object()  # the answer of a call that reached outside
SETTLES_WITHIN = 3  # calls on one record; a bounded memo may drop an entry in each of the first two
# How often an answer must repeat to be put down to the state, and not to chance. The second is for
# when no fresh copy can confirm that.
REPEATS, UNCONFIRMED_REPEATS = 24, 200


class Replay:
    """Of one function. `changed` are the variables within its reach that the task changed."""

    def __init__(
        self,
        scope: TaskScope,
        recorder: CallRecorder,
        unobserved: Unobserved,
        changed: list[Variable],
    ) -> None:
        self._scope, self._recorder, self._unobserved = scope, recorder, unobserved
        self._calls, self.changed = recorder.recorded(), changed
        self._is_first = not recorder.loaded.memos
        recorder.loaded.memos.update(dict.fromkeys(changed))
        self.state = list(recorder.loaded.memos)  # all that its tasks have changed
        self.values = [namespace.read().get(name) for namespace, name in self.state]
        self.dirty: list[Variable] = []  # those that replays have left unfit for later tasks
        self._handles: list[Variable] = []  # those that hold a connection or an open file
        self._used: list[Answers] = []  # from states that follow the task
        self._flat: dict[Variable, tuple[Any, list[Any]]] = {}  # as accepted, with their items
        self._function: Any = None
        self._end = Checkpoint(())  # the state that the task left
        self._has_logs = False
        self._doubts = False  # some answer may depend on the state
        self._proof: Callable[[], bool] = lambda: False  # for where no fresh copy can be called

    def run(self) -> list[Variable]:
        """The variables that are logs or statistics."""
        tallies = [(namespace, name) for namespace, name in self.changed if namespace.tallies(name)]
        self._take_as_they_are(self.changed)
        function = self._function = self._start(self._recorder.loaded)
        tallies = [each for each in tallies if each not in self._handles]
        self._end = Checkpoint(self._recorder.namespaces(), anew=True)
        self._used.append(answers := self._answers(function, self._calls))
        logs = self._unsettled(function) if self._accept() else []
        self._has_logs = bool(logs)
        if any(is_generator(namespace.read().get(name)) for namespace, name in logs):
            self._used, self._doubts, self._proof = [], True, lambda: True  # however the draws fell
            return logs
        unexplained = self._unexplained(tallies, answers)
        outputs = self._never_read(function, answers) if self._is_first and not logs else []
        if logs or self._recorder.closure.id not in self._scope.job.repeatable:
            self._compare_with_the_task(function, answers)
            if self._is_first or self._recorder.is_sampled:
                self._compare_with_the_start(function, answers)
        if logs:
            # A counter may show only when it reaches a limit, in a later task's share of the job.
            namespaces = list({namespace: None for namespace, _ in logs})
            self._used += fast_forwarded(namespaces, lambda: self._answers(function, self._calls))
            self._doubts |= any(_differing(answers, later) for later in self._used)
        return logs or [*outputs, *unexplained]

    def _start(self, loaded: Loaded) -> Any:
        """What to call, or None if calling it again is unsafe. A task class gets a new instance."""
        recorder = self._recorder
        self._handles += [
            (namespace, name)
            for each in {loaded: None, **dict.fromkeys(recorder.reach()[1:])}
            for namespace in self._scope.namespaces_of(each)
            for name in namespace.handles()
        ]
        if not all(namespace.assignable for namespace, _ in self._handles):
            return None
        if not recorder.has_instance():
            return loaded.value
        if digest(recorder.function).has_handle:
            return None
        instance = self._answer(loaded.value, Call([]), lambda make: make())
        return None if instance is BLOCKED else instance

    def _answer(
        self, function: Any, call: Call, how: Callable[[Any], Any] | None = None, reads: bool = True
    ) -> Any:
        if function is None:
            return BLOCKED
        tripwires = {(n, name): Tripwire() for n, name in self._handles if name in n.read()}
        # Each entry to `unobserved` draws the same random numbers.
        with self._unobserved(), replaced(tripwires), confined(reads) as confinement:
            answer = (how or call.again)(function)
        if confinement.blocked or (tripwires and _is_error(answer)):  # it checked their type
            return BLOCKED
        return answer

    def _answers(self, function: Any, calls: Sequence[Call]) -> Answers:
        return [self._answer(function, call) for call in calls]

    def _accept(self) -> list[Variable]:
        """What has changed since the last time."""
        changed = [each for each in self.state if self._has_changed(each)]
        self._take_as_they_are(changed)
        return changed

    def _take_as_they_are(self, variables: list[Variable]) -> None:
        for namespace, name in variables:
            namespace.accept([name])
            self._flat.pop((namespace, name), None)
            value = namespace.read().get(name)
            if type(value) in (dict, set, list) and all_immutable(items := items_of(value)):
                self._flat[namespace, name] = value, items

    def _has_changed(self, variable: Variable) -> bool:
        """A memo of plain values may be large, and is compared far more quickly than hashed."""
        (namespace, name), flat = variable, self._flat.get(variable)
        if flat and namespace.read().get(name) is flat[0] and are_identical(*flat):
            return False
        return bool(namespace.changed(among=[name]))

    def _unsettled(self, function: Any) -> list[Variable]:
        """What still changes when one record comes several times in a row."""
        for call in self._calls:
            for _ in range(SETTLES_WITHIN):
                self._answer(function, call)
                if not (changed := self._accept()):
                    break
            else:
                return changed
        return []

    def _unexplained(self, tallies: list[Variable], answers: Answers) -> list[Variable]:
        """Of variables that no replayed call changed in the task, those that cannot be memos."""
        changing = [a for call, a in zip(self._calls, answers, strict=True) if call.changes]
        # A lazy loader changes things in one call, whether or not that can be made again.
        if len(changing) == 1 or any(answer is not BLOCKED for answer in changing):
            for namespace, name in self.changed:
                namespace.tried.add(name)
        values = {(n, name): n.read().get(name) for n, name in self.changed if name not in n.tried}
        self._recorder.search_on(not changing and not all(map(is_users_cache, values.values())))
        # A flag may say that something has been loaded, but only if something has.
        only_flags = all(isinstance(value, int | float | str) for value in values.values())
        return [variable for variable in values if only_flags or variable in tallies]

    def _never_read(self, function: Any, answers: Answers) -> list[Variable]:
        """Those in which the function stores its results, as `squares[x] = x * x` does."""

        def is_only_written(variable: Variable) -> bool:
            (namespace, name), writes = variable, list[object]()
            for call, usual in zip(self._calls, answers, strict=True):
                self._answer(function, call)  # so that even a memo of one record has this one
                with replaced({variable: (stand_in := WriteOnly(writes))}):
                    answer = self._answer(function, call)
                    writes += [] if namespace.read().get(name) is stand_in else [name]
                if answer is BLOCKED or not same(answer, usual):
                    return False
            return bool(writes)

        return [
            (namespace, name)
            for namespace, name in self.changed
            if any(call.changes for call in self._calls)
            if namespace.assignable and name in namespace.read()
            if (namespace, name) not in self._handles and is_only_written((namespace, name))
        ]

    def reads(self, variable: Variable) -> bool:
        """Whether some recorded call looks at the variable, and does not change it as a tally."""
        function = self._start(self._recorder.loaded)
        for call in self._calls:
            with replaced({variable: WriteOnly([])}):
                answer = self._answer(function, call)
            if answer is BLOCKED or _is_error(answer):
                usual = self._answer(function, call)
                changes = variable[0].changed(among=[variable[1]])
                return usual is not BLOCKED and not _is_error(usual) and not changes
        return False

    def answers_otherwise_with(self, own: Variable, other: Variable) -> bool:
        """Whether a recorded call would, if its variable had the value that another step's has."""
        function = self._start(self._recorder.loaded)
        steady = [call for call in self._calls if call.agrees(self._answer(function, call))]
        with replaced({own: other[0].read().get(other[1])}):
            answers = [(call, self._answer(function, call)) for call in steady]
        return any(answer is not BLOCKED and not call.agrees(answer) for call, answer in answers)

    def _compare_with_the_task(self, function: Any, answers: Answers) -> None:
        for call, answer in zip(self._calls, answers, strict=True):
            if answer is BLOCKED or call.agrees(answer):
                continue
            if self._has_logs or self._is_steady(function, call, 2):
                self._doubts = True
                if not self._has_logs:
                    self._suspect(lambda c=call: self._is_steady(function, c, UNCONFIRMED_REPEATS))
                return

    def _suspect(self, proof: Callable[..., bool]) -> None:
        """Note evidence that is gathered only if no fresh copy can be called."""
        earlier = self._proof
        self._doubts, self._proof = True, lambda: earlier() or proof()

    def _is_steady(self, function: Any, call: Call, repeats: int) -> bool:
        """Whether the answer stays while the state does, unlike one from the clock or by chance."""

        def repeated(function: Any) -> bool:
            call.again(function)  # which leaves the state as this record leaves it
            first = call.again(function)
            return all(same(first, call.again(function)) for _ in range(repeats - 1))

        return self._answer(function, call, repeated) is True

    def _compare_with_the_start(self, function: Any, answers: Answers) -> None:
        """A late record that comes first shows a first value, a running maximum or an id."""
        earlier: Answers = []
        for start in self._recorder.loaded.checkpoints[0 if self._is_first else -1 :]:
            # Going back to before a connection was opened would open another.
            if all(start.values.get((n, name)) is n.read().get(name) for n, name in self._handles):
                earlier = self._answers_from(start, function, self._calls[::-1])[::-1]
                if not any(answer is BLOCKED for answer in earlier):
                    break
        if suspects := self._steady(_differing(answers, earlier), REPEATS):
            self._suspect(lambda: bool(self._steady(suspects, UNCONFIRMED_REPEATS)))
        # A checkpoint cannot undo everything. A set that has been refilled merely has a new order.
        self.dirty = [
            (n, name) for n, name in self._accept() if type(n.read().get(name)) is not set
        ]

    def _steady(self, positions: set[int], repeats: int) -> set[int]:
        """Those of the calls whose answers from the state that the task left are always alike."""
        for _ in range(repeats):
            if positions:
                with self._end.restored(self.state):
                    again = self._answers(self._function, self._calls)
                positions = {n for n in positions if same(self._used[0][n], again[n])}
        return positions

    def _answers_from(self, start: Checkpoint, function: Any, calls: Sequence[Call]) -> Answers:
        """Reading a file ends them too, since a lazy loader would take its time again."""
        answers: Answers = []
        with start.restored(self.state) as twin:
            for call in calls:
                blocked = answers and answers[-1] is BLOCKED  # it may have left a change half made
                answer = BLOCKED if blocked else self._answer(twin(function), call, reads=False)
                answers.append(answer)
        return answers

    def answers_depend_on_state(self) -> bool:
        """Ask once every function has been replayed, since this discards the used copies."""
        if not self._doubts:
            return False
        self.dirty = self.state
        if not self._used or not set(self._handles).isdisjoint(self.state):
            return self._proof()  # a fresh copy would open a connection of its own
        was_blocked = False
        for step in (1, -1):
            fresh = self._fresh_answers(step)
            was_blocked |= any(answer is BLOCKED for answer in fresh)
            if differ := {n for used in self._used for n in _differing(fresh, used)}:
                again = self._fresh_answers(step)
                if self._has_logs and self._outlasts_loading():
                    confirmed = differ
                elif self._has_logs:
                    confirmed = {n for n in differ if same(fresh[n], again[n])}
                else:  # the used copy is called last, in case the clock has ticked meanwhile
                    confirmed = self._steady(differ & _differing(again, self._used[0]), REPEATS)
                if confirmed:
                    return True
        self._scope.job.repeatable.add(self._recorder.closure.id)
        return was_blocked and self._proof()

    def _outlasts_loading(self) -> bool:
        """Whether a new copy shares some state with the used one, and so can confirm nothing.

        In the notebook's process, a module keeps its own value where that cannot be pickled.
        """
        return any(
            _is_imported(namespace.owner) and namespace.read().get(name) is value
            for (namespace, name), value in zip(self.state, self.values, strict=True)
            if self._scope.in_notebook and not isinstance(value, UNCHANGING)
        )

    def _fresh_answers(self, step: int) -> Answers:
        """From a new copy, which makes the calls forwards, or backwards if `step` is -1."""
        scope, recorder = self._scope, self._recorder
        for loaded in recorder.reach():
            scope.discard(loaded)
        for patch in scope.patches.values():
            patch.restore()
        with self._unobserved():
            scope.install_again()
            loaded = recorder.load(fresh=True)
        answers = self._answers(self._start(loaded), self._calls[::step])[::step]
        for each in (loaded, *recorder.reach()):
            scope.discard(each)
        return answers


def _differing(first: Answers, second: Answers) -> set[int]:
    """The positions of the calls that both times gave an answer, and another one."""
    return {
        position
        for position, (one, other) in enumerate(zip(first, second, strict=False))
        if one is not BLOCKED and other is not BLOCKED and not same(one, other)
    }


def _is_imported(owner: object) -> bool:
    """Whether it is a module that is in use, or a class of one."""
    if isinstance(owner, type):
        return getattr(sys.modules.get(owner.__module__), owner.__name__, None) is owner
    return isinstance(owner, ModuleType) and sys.modules.get(owner.__name__) is owner


def _is_error(answer: object) -> bool:
    return isinstance(answer, type) and issubclass(answer, BaseException)


def is_generator(value: object) -> bool:
    """Of random numbers, or a method of one."""
    module = type(getattr(value, "__self__", value)).__module__
    return module == "random" or module.startswith("numpy.random")
