"""A few records' way through a job, phase by phase."""

import colorsys
import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from nbmapreduce.views.html import View, render

PhaseName = Literal["split", "map", "combine", "partition", "shuffle", "sort and group", "reduce"]

SHOWN_RECORDS = 60  # of a lane, and as many again of the key that is followed
FOLLOWED_KEYS = 1000  # the player's records lie in the notebook's file
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct for the longest

CAPTIONS: dict[PhaseName, str] = {
    "split": "The input is cut into splits. Each split becomes one map task.",
    "map": "Each task runs your functions on its own records, and sees no others.",
    "combine": "Each map task merges the values of its own equal keys, so that less has to travel.",
    "partition": "Each key is assigned to a partition. Every task picks the same one for a key.",
    "shuffle": "Each reduce task fetches its partition from every map task.",
    "sort and group": "Each reduce task brings equal keys together, with their values in order.",
    "reduce": "Each key's values become the result.",
}


@dataclasses.dataclass(frozen=True)
class TraceRecord:
    text: str  # from `core.brief`
    # Its key's short repr, the same only for equal keys. A record without a key, such as a line of
    # input or a reducer's output, has the keys that it leads to or came from.
    keys: tuple[str, ...] = ()
    partition: int | None = None  # in a "partition" phase: where it goes


@dataclasses.dataclass(frozen=True)
class Lane:
    name: str  # "map task 0", "reduce task 1"
    records: Sequence[TraceRecord]


@dataclasses.dataclass(frozen=True)
class Phase:
    name: PhaseName
    lanes: Sequence[Lane]
    detail: str = ""  # what ran: "flat_map(<lambda>), map(<lambda>)"

    @property
    def caption(self) -> str:
        return CAPTIONS[self.name]


@dataclasses.dataclass(frozen=True, repr=False)
class Trace(View):
    """Every phase in turn, which a script makes into a player where scripts may run."""

    phases: Sequence[Phase]
    note: str = ""  # "The first 20 records of the input."

    @property
    def records(self) -> list[TraceRecord]:
        return [each for phase in self.phases for lane in phase.lanes for each in lane.records]

    @property
    def keys(self) -> list[str]:
        """Every key, in order of appearance."""
        return list(dict.fromkeys(key for record in self.records for key in record.keys))

    def colours(self) -> dict[str, str]:
        """A colour for each key, as "r,g,b"."""
        colours = {}
        for index, key in enumerate(self.keys):
            shares = colorsys.hls_to_rgb((0.58 + index * GOLDEN_TURN) % 1, 0.48, 0.75)
            colours[key] = ",".join(str(round(255 * share)) for share in shares)
        return colours

    def playable(self) -> dict[str, object]:
        """What the player's script needs: each lane's first records, and each key's first there."""
        keys, colours = self.keys, self.colours()
        numbers = {key: number for number, key in enumerate(keys[:FOLLOWED_KEYS])}
        return {
            "keys": [(key, colours[key]) for key in numbers],
            "otherKeys": len(keys) - len(numbers),
            "shown": SHOWN_RECORDS,
            "phases": [
                {"name": phase.name, "lanes": [_playable(lane, numbers) for lane in phase.lanes]}
                for phase in self.phases
            ],
        }

    def text(self) -> str:
        lines = [self.note] if self.note else []
        for number, phase in enumerate(self.phases, 1):
            lines.append(f"{number}. {phase.name}" + (f": {phase.detail}" if phase.detail else ""))
            for lane in phase.lanes:
                records = (
                    each.text + ("" if each.partition is None else f" -> {each.partition}")
                    for each in lane.records
                )
                lines.append(f"   {lane.name}: {', '.join(records)}")
        return "\n".join(lines)

    def html(self) -> str:
        return render("trace.html", trace=self, shown=SHOWN_RECORDS)


def _playable(lane: Lane, numbers: dict[str, int]) -> dict[str, object]:
    counts: Counter[int] = Counter()
    kept = []
    for position, record in enumerate(lane.records):
        keys = [numbers[key] for key in record.keys if key in numbers]
        counts.update(keys)
        if position < SHOWN_RECORDS or any(counts[key] <= SHOWN_RECORDS for key in keys):
            kept.append((record.text, keys, record.partition))
    many = {key: count for key, count in counts.items() if count > SHOWN_RECORDS}
    return {"name": lane.name, "total": len(lane.records), "records": kept, "many": many}
