"""When a loop should leave its rows to Python. It counts work, and never looks at a clock."""

from collections.abc import Iterable, Mapping

import numpy as np

from nbmapreduce.compiler.execute.dispatch import OP_GAIN, PATIENCE, Dispatcher
from nbmapreduce.compiler.tiers import forced_tier
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.editable import Editable
from nbmapreduce.compiler.vectors.keyed import Keyed
from nbmapreduce.compiler.vectors.nested import Instances, Lists
from nbmapreduce.compiler.vectors.vector import SCALARS, Mask, Vector

THIN = 500  # a round costs about what Python takes for this many turns
MOST_TURNS = 1 << 16  # taken one by one. A loop that goes on may be one that never ends
RESTART = 20  # what giving a record to its function costs, in turns
COPY_LOSS = 30  # nanoseconds for each item of a list that Python would change in place
REGROUP_LOSS = 60  # and for each key of a dict or a set
TEXT_LOSS = 130  # and for each text that it would add to in place


class Budget:
    """For one step and one batch."""

    def __init__(self, dispatcher: Dispatcher, records: int) -> None:
        self._dispatcher, self._forced = dispatcher, forced_tier() is not None
        # In turns. Any rejection slows the whole batch a little, so a few thin rounds are better.
        self._credit = records // 2 + 4 * THIN

    def is_thin(self, turns: int) -> bool:
        return turns < THIN and not self._forced

    def has_thin_rounds(self, turns: int, rounds: int) -> bool:
        """Whether many rounds would spend more on their fixed costs than on these turns."""
        return self._forced or (rounds > RESTART and turns < 2 * THIN * rounds)

    def allows_round(self, turns: int, taken: int, thin_rounds: int) -> bool:
        """Raises Unsupported if columns are losing anyway."""
        if self._dispatcher.gain < -4 * PATIENCE and not self._forced:
            raise Unsupported("is quicker as written")
        self._dispatcher.rounds += 1
        if not self.is_thin(turns):
            self._credit += turns // 8
            return taken < MOST_TURNS or turns > MOST_TURNS
        self._credit -= THIN - turns
        # Python starts a record afresh, so thin rounds go on until they have cost as much.
        return self._credit > 0 or (thin_rounds - 1) * THIN < turns * (taken + RESTART)

    def check_rejected(self, rejected: Mask) -> None:
        """Raises Unsupported once most of a batch is Python's anyway."""
        if not self._forced and np.count_nonzero(rejected) > max(len(rejected) // 2, THIN):
            raise Unsupported("leaves most records to the function")

    def abandon(self, turns: float) -> None:
        """What was done on the way to these turns was in vain."""
        self._dispatcher.gain -= int(4 * OP_GAIN * turns)

    def carry(self, variables: Mapping[int, Vector], grown: Iterable[int]) -> None:
        """Containers and texts are copied, or searched whole, in each turn that changes them."""
        texts = (variables[number] for number in grown if variables[number].kind is str)
        self._dispatcher.gain -= sum(map(_copying, variables.values()))
        self._dispatcher.gain -= TEXT_LOSS * sum(text.size for text in texts)


def _copying(vector: Vector) -> int:
    if vector.kind in SCALARS or isinstance(vector, Editable):
        return 0
    if isinstance(vector := vector.resolve(), Instances):
        return sum(map(_copying, vector.fields.values()))
    if not isinstance(vector, Keyed | Lists):
        return 0
    if isinstance(vector, Keyed):
        return REGROUP_LOSS * vector.lists.weight * vector.size
    return COPY_LOSS * vector.weight * vector.size
