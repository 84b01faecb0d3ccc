"""Loops over long lists whose turns pass on only running totals, minima and maxima of ints.

Turn by turn, one long list among short ones takes thousands of rounds with a few rows in each.
Here every turn is a row of one round.
"""

import numpy as np

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.execute.frames import Frame, Outcome
from nbmapreduce.compiler.execute.loops import ROUND, Loop, Runner
from nbmapreduce.compiler.execute.turns import Turns
from nbmapreduce.compiler.ops.numbers import SAFE, magnitude
from nbmapreduce.compiler.translate.flow import before_loop, with_running_totals
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Indexes, Numbers, Vector, where


class _NeedsTurns(Exception):
    """The totals are not of ints, or the turns do not fit in one round."""


class _OneRound(Loop):
    def _width(self, left: Indexes, turn: int) -> int:
        if self._most_turns < ROUND:
            raise _NeedsTurns
        return int(left.max())


def in_one_round(
    run: Runner, loop: tree.For, base: Frame, turns: Turns, outcome: Outcome
) -> Frame | None:
    """The rows that go on after the loop. None if it has to be run turn by turn."""
    total, longest = turns.lengths.sum(dtype=float), int(turns.lengths.max(initial=0))
    if total > MAX_ITEMS or not run.budget.has_thin_rounds(int(total), longest):
        return None
    if (at_once := with_running_totals(loop)) is None:
        return None
    for node in tree.walk(at_once.body):
        if isinstance(node, tree.Running):
            start = base.variables[node.start.number] = typed(base.get(node.value.number))
            if start.kind not in ((int,) if node.action == "+" else (int, float)):
                return None
    base.variables[before_loop(loop.target.number).number] = Numbers(np.arange(base.size))
    counted = len(run.counted)
    try:
        return _OneRound(run, at_once, base, turns).execute(outcome)
    except _NeedsTurns:
        del run.counted[counted:]
        return None


def running(action: tree.Action, shares: Vector, starts: Vector, owners: Vector) -> Vector:
    """The shares of a minimum or a maximum have their start in them already."""
    if (shares := typed(shares)).kind is not int:
        raise _NeedsTurns
    values, rows = shares.numbers(), owners.numbers()
    if action == "+":
        if magnitude(shares) * shares.size + magnitude(starts := typed(starts)) >= SAFE:
            raise _NeedsTurns
        totals, firsts = np.cumsum(values), where(np.diff(rows, prepend=-1) != 0)
        earlier = np.repeat((totals - values).take(firsts), np.diff(firsts, append=len(rows)))
        return Numbers(totals - earlier + starts.numbers())
    if (span := 2 * magnitude(shares) + 1) * (int(rows[-1]) + 1) >= SAFE:
        raise _NeedsTurns
    # Each owner's values are moved beyond those of all before it, which so cannot win.
    shifts, extreme = (rows * span, np.maximum) if action == "max" else (rows * -span, np.minimum)
    return Numbers(extreme.accumulate(values + shifts) - shifts)
