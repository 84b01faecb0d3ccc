"""Running a loop for many rows: those still in it take a round together, and the rest drop out.

A round is one turn of each row. Where no turn depends on another it is many turns, each as a row
of its own, and what comes after a row's `break` or `return` is thrown away.
"""

import dataclasses
from typing import Protocol

import numpy as np

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.execute.budget import Budget
from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.execute.folds import refuse_long_texts
from nbmapreduce.compiler.execute.frames import OWNER, Frame, Outcome, as_logs, in_order
from nbmapreduce.compiler.execute.in_place import as_editable, as_value
from nbmapreduce.compiler.execute.turns import Turns
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.convert import Piece
from nbmapreduce.compiler.vectors.editable import Editable, rejoined
from nbmapreduce.compiler.vectors.failures import failures
from nbmapreduce.compiler.vectors.nested import Lists
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    MAX_ITEMS,
    Constant,
    Indexes,
    Mask,
    Numbers,
    Vector,
    where,
)

ROUND = 1 << 19  # turns that are taken together, at most
RUN = ROUND * 7 // 8  # those of whole rows, which leaves room for the last row to be long
WIDE = 1 << 14  # a round with this many is not worth widening, if that may waste turns
KEYED_TURNS = 32  # in the first round of a loop that has a `ByKey` and may end early
ALIKE = 1 << 11  # this many rows are worth a round for each constant, which ops are quicker with


class Runner(Protocol):
    dispatcher: Dispatcher
    budget: Budget
    rejected: Mask
    rejections: int
    counted: list[tuple[tree.Count, Frame]]

    def value(self, node: tree.Expression, frame: Frame) -> Vector: ...

    def block(self, body: tree.Block, frame: Frame, outcome: Outcome) -> Frame: ...

    def reject(self, records: Indexes) -> None: ...

    def fold(self, fold: tree.Fold, start: Vector, entries: Lists, records: Indexes) -> Vector: ...


@dataclasses.dataclass
class Loop:
    """One execution of a `For` over `turns`, or of a `While`, for the rows of `base`."""

    run: Runner
    node: tree.For | tree.While
    base: Frame
    turns: Turns | None

    def __post_init__(self) -> None:
        self._plan = plan = self.node.plan
        self._logs: dict[int, list[Piece]] = {}  # like all rows here, those of `base`
        self._logged = 0
        # Of the turns that run at once, the last to assign a variable has its way.
        self._folds = plan.logs | dict.fromkeys(plan.carried * plan.at_once, tree.Fold("store"))
        self._values = {number: self.base.get(number) for number in self._folds}
        self._gone: list[Indexes] = []  # those that returned, or were rejected
        self._rejections, self._thin = self.run.rejections, 0
        self._most_turns = ROUND

    def execute(self, outcome: Outcome) -> Frame:
        """Gives the rows that go on after the loop."""
        if self._plan.at_once:
            for rows in self._runs_of_rows():
                self._all_at_once(rows)
        else:
            self._turn_by_turn()
        for number in self._plan.unread:
            self._logs.pop(number, None)
        self._apply_logs()
        for name, pieces in self._logs.items():
            for rows, entries in pieces:
                outcome.log(name, Frame(len(rows), self.base, rows), entries)
        self.base.variables.update(self._values)
        if not self._gone:
            return self.base
        gone = np.zeros(self.base.size, bool)
        gone[np.concatenate(self._gone)] = True
        outcome.exits.append(self.base.narrow(where(gone)))
        return self.base.narrow(where(~gone))

    def _turn_by_turn(self) -> None:
        plan, base, turns = self._plan, self.base, self.turns
        results: dict[int, list[Piece]] = {number: [] for number in plan.results}

        def finish(frame: Frame) -> None:
            rows = frame.places(base) if results else None
            for number, pieces in results.items():
                pieces.append((rows, frame.get(number)))  # type: ignore[arg-type]

        # `active` keeps what has been picked out of outer variables for as long as no row leaves.
        going = active = Frame(base.size, base)
        rows, turn = np.arange(base.size), 0
        while going.size:
            if turns and (done := turns.lengths[rows] <= turn).any():
                finish(going.narrow(where(done)))
                going, rows = going.narrow(kept := where(~done)), rows[kept]
            if (fit := self._still_fit(rows, turn, len(rows))) is not None:
                going, rows = going.narrow(fit), rows[fit]
            if not going.size:
                break
            if going.size < active.size:
                active = Frame(going.size, base, rows)
            frame, outcome = Frame(going.size, active), Outcome()
            frame.variables = {number: going.get(number) for number in plan.carried}
            for number in plan.edited:
                frame.variables[number] = as_editable(frame.get(number), self.run.dispatcher)
            self.run.budget.carry(frame.variables, plan.grown)
            if turns and isinstance(self.node, tree.For):
                frame.variables[self.node.target.number] = turns.one(rows, turn)
            end = self.run.block(self.node.body, frame, outcome)
            for name in outcome.logs:
                self._log(name, outcome.pieces(name, base))
            for broken in outcome.breaks:
                finish(broken)
            self._gone += [returned.places(base) for returned in outcome.exits]
            going, turn = frame.join([end, *outcome.continues], plan.carried), turn + 1
            if going.size < len(rows):
                rows = rows[going.places(frame)]
        for number, pieces in results.items():
            result = rejoined(pieces, base.size)
            goes_on = isinstance(base.get(number), Editable)  # in a loop around this one
            self._values[number] = result if goes_on else as_value(result, self.run.dispatcher)

    def _runs_of_rows(self) -> list[Indexes]:
        """Whole rows, as many at a time as the CPU's cache holds. Their logs then stay in order."""
        assert self.turns is not None
        rows = where(self.turns.lengths)
        if self._plan.leaves or self._plan.by_key is not None or self.turns.are_alike:
            return [rows]
        runs = np.cumsum(np.minimum(self.turns.lengths.take(rows), RUN)) // RUN
        return np.split(rows, where(np.diff(runs)) + 1)

    def _all_at_once(self, rows: Indexes) -> None:
        assert self.turns is not None and isinstance(self.node, tree.For)
        turns, turn = self.turns, 0
        while len(rows):
            left = turns.lengths[rows] - turn
            width = self._width(left, turn)
            counts = np.minimum(left, width)
            taken = turn if self._most_turns == ROUND else turn // self._most_turns
            if (fit := self._still_fit(rows, taken, int(counts.sum()))) is not None:
                rows = rows[fit]
                continue
            owners = rows if width == 1 else np.repeat(rows, counts)
            everyone = width == 1 and len(rows) == self.base.size
            frame = Frame(len(owners), self.base, None if everyone else owners)
            frame.variables = {n: Constant(FAILED, frame.size) for n in self._plan.carried}
            if (keyed := self._plan.by_key) is not None:
                self._apply_logs()
                frame.variables |= {OWNER: Numbers(owners), keyed: self._values[keyed].take(owners)}
            items = turns.one(rows, turn) if width == 1 else turns.several(rows, turn, counts)
            frame.variables[self.node.target.number] = items
            going, outcome, counted = left > width, Outcome(), len(self.run.counted)
            try:
                end = self.run.block(self.node.body, frame, outcome)
            except TooLarge:
                if self.base.size > 1 or frame.size == 1:
                    raise
                # There are no fewer rows to take, so the one row takes fewer turns.
                self._most_turns = max(frame.size // 4, 1)
                del self.run.counted[counted:]
                continue
            if (stopped := self._end_round(frame, end, outcome, owners)) is not None:
                going &= ~stopped[rows]
            rows, turn = rows[going], turn + width

    def _width(self, left: Indexes, turn: int) -> int:
        """How many turns each row takes in the next round."""
        assert self.turns is not None
        # Each round of a `ByKey` has to search what those before it have added.
        if self.turns.are_alike and len(left) >= ALIKE and self._plan.by_key is None:
            return 1
        most = self._most_turns
        if self._plan.leaves:  # at most half of the turns taken are then in vain
            if self._plan.by_key is not None:
                return max(min(most // len(left), max(turn, KEYED_TURNS)), 1)
            return max(min(min(WIDE, most) // len(left), turn), 1)
        if left.sum(dtype=float) <= most:
            return int(left.max())
        if self._plan.by_key is not None and self.base.size > 1:
            raise TooLarge
        return max(most // len(left), 1)

    def _end_round(
        self, frame: Frame, end: Frame, outcome: Outcome, owners: Indexes
    ) -> Mask | None:
        """Each row of the frame is a turn. Gives the rows of `base` that have left the loop."""
        for part in end, *outcome.continues, *outcome.breaks:
            for number in self._plan.carried if part.size else ():
                value, assigned = part.get(number), part
                if (unset := failures(value)) is not None:
                    assigned = part.narrow(where(~unset))
                outcome.log(number, assigned, assigned.get(number))
        last = None  # for each row of `base`, the turn in which it left
        if jumps := [part.places(frame) for part in outcome.breaks + outcome.exits]:
            last, jumped = np.full(self.base.size, frame.size), np.concatenate(jumps)
            np.minimum.at(last, owners[jumped], jumped)
            for returned in jumps[len(outcome.breaks) :]:
                self._gone.append(owners[returned[last[owners[returned]] == returned]])
        for name, pieces in outcome.logs.items():
            if last is None and len(pieces) == 1 and pieces[0][0] is frame:  # one entry each turn
                self._log(name, [(owners, pieces[0][1])])
                continue
            turns, entries = in_order(outcome.pieces(name, frame))
            if last is not None and (late := turns > last[owners[turns]]).any():
                turns, entries = turns[kept := where(~late)], entries.take(kept)
            self._log(name, [(owners[turns], entries)])
        return None if last is None else last < frame.size

    def _still_fit(self, rows: Indexes, turn: int, work: int) -> Indexes | None:
        """Where among the rows those are that take the next round, unless all do."""
        run = self.run
        if len(rows) and run.rejections > self._rejections:
            self._rejections = run.rejections
            if (rejected := run.rejected[self.base.records[rows]]).any():
                self._gone.append(rows[rejected])
                return where(~rejected)
        self._thin += run.budget.is_thin(work)
        if not len(rows) or run.budget.allows_round(work, turn, self._thin):
            return None
        run.budget.abandon(self.turns.lengths[rows].sum(dtype=float) if self.turns else work * turn)
        run.reject(self.base.records[rows])
        self._gone.append(rows)
        return rows[:0]

    def _log(self, name: int, pieces: list[Piece]) -> None:
        if pieces and name in self._folds and name not in self._logs:  # before the other rounds
            refuse_long_texts(self._folds[name], self._values[name], pieces[0][1])
        self._logs.setdefault(name, []).extend(pieces)
        self._logged += sum(len(rows) for rows, _ in pieces)
        if self._logged > MAX_ITEMS:
            self._apply_logs()
            if self._logged > MAX_ITEMS:
                raise TooLarge

    def _apply_logs(self) -> None:
        for number, fold in self._folds.items():
            if pieces := self._logs.pop(number, None):
                entries = as_logs(pieces, self.base.size)
                self._logged -= entries.items.size
                start = self._values[number]
                self._values[number] = self.run.fold(fold, start, entries, self.base.records)
