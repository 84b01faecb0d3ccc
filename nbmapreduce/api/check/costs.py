"""What a job costs in rounds, communication and load, against an exercise's limits."""

import dataclasses
from itertools import zip_longest
from typing import NamedTuple, TypeGuard

from nbmapreduce.api.check.runs import Run
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.views.summary import StageSummary
from nbmapreduce.views.text import plural

_BROADCAST = "A product, or a join with a small side, copies that whole side to every task. "
_PAIRING = "A record that is paired with many others is copied for each of them. "
_FEWER_MEETINGS = "Choose keys that bring together only the records that need to meet."


class Costs(NamedTuple):
    records: int  # of the input
    rounds: int  # the longest chain of shuffles
    shuffled: int  # records, over all shuffles and broadcasts, and with `paired`
    load: int  # the most records that a shuffle or a broadcast brings to one task
    merged: int  # records that combining saved
    broadcast: int  # those of `shuffled` that are copies of a join's small side
    paired: int  # those that are copies for a record's many partners in a join

    def __str__(self) -> str:
        if not self.rounds:
            copies = f", but broadcasts {plural(self.broadcast, 'record')}" * bool(self.broadcast)
            copies += f", and copies {self.paired:,} more into pairs" * bool(self.paired)
            return f"It needs no shuffle{copies}."
        return (
            f"It takes {plural(self.rounds, 'round')}, and shuffles "
            f"{plural(self.shuffled, 'record')} for an input of {self.records:,}."
        )


def costs_of(run: Run) -> Costs:
    stages = {stage.id: stage for stage in run.stages}
    rounds: dict[str, int] = {}
    load = broadcast = 0
    for stage in run.stages:  # each comes after its inputs
        before = (rounds.get(link.source, 0) + link.shuffles for link in stage.links)
        rounds[stage.id] = max(before, default=0)
        senders = [stages[k.source] for k in stage.links if k.shuffles and k.source in stages]
        parts = zip_longest(*(sender.part_records for sender in senders), fillvalue=0)
        load = max([load, *map(sum, parts)])
        for link in stage.links:
            if link.part == op.DATA and _holds_records(side := stages.get(link.source)):
                broadcast += side.records_out * len(link.readers)
                load = max(load, side.records_out)
    shuffled = broadcast + run.paired + sum(sum(stage.part_records) for stage in run.stages)
    merged = sum(s.records_before_combine - s.records_after_combine for s in run.stages)
    longest = max(rounds.values(), default=0)
    return Costs(len(run.records), longest, shuffled, load, merged, broadcast, run.paired)


def _holds_records(stage: StageSummary | None) -> TypeGuard[StageSummary]:
    """Unlike a stage that makes a sort's bounds, or each partition's first index, from notes."""
    return stage is not None and all(link.part != op.NOTES for link in stage.links)


@dataclasses.dataclass(frozen=True)
class Limits:
    max_shuffled: float | None
    max_rounds: int | None
    max_load: float | None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise UsageError(f"{name} is a number from 0 up, or None, not {brief(limit)}.")

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    def excess(self, run: Run) -> tuple[str, str] | None:
        """The first limit that the run passes, and what to do about it."""
        costs = costs_of(run)
        of_input = f"for an input of {costs.records:,}. The limit is"
        if self.max_rounds is not None and costs.rounds > self.max_rounds:
            return (
                f"it takes {plural(costs.rounds, 'round')}. The limit is {self.max_rounds}.",
                "Each reducer, sort, distinct or other step by key is a round: a shuffle that "
                "must end before the next can start. See which one the job can do without.",
            )
        if self.max_shuffled is not None and costs.shuffled > self.max_shuffled * costs.records:
            verb = "shuffles or copies" if costs.paired else "shuffles"
            return (
                f"it {verb} {plural(costs.shuffled, 'record')} {of_input} "
                f"{self.max_shuffled:g} for each input record.",
                _ways_to_shuffle_less(run, costs, self.max_shuffled),
            )
        if self.max_load is not None and costs.load > self.max_load * costs.records:
            return (
                f"one reduce task gets {plural(costs.load, 'record')} {of_input} "
                f"{self.max_load:g} for each input record.",
                _BROADCAST + _FEWER_MEETINGS
                if costs.broadcast
                else "The other tasks would wait for that one. "
                + (
                    "Have the partitioner give each task about the same share."
                    if any(group.partitioner for group in run.groups)
                    else "All of a key's values go to one task, so spread them over more keys."
                ),
            )
        return None


def _ways_to_shuffle_less(run: Run, costs: Costs, limit: float) -> str:
    if costs.broadcast or costs.paired:
        causes = _BROADCAST * bool(costs.broadcast) + _PAIRING * bool(costs.paired)
        return causes + _FEWER_MEETINGS
    if costs.merged:
        return f"Combining saves {plural(costs.merged, 'record')} already, so yield fewer pairs."
    if any(group.tried for group in run.groups):
        return "The combiner merges nothing. Have it yield one value for each key."
    if limit < 1:  # even one pair for each record is too many
        return "Every pair travels. To merge a key's values before that, give the job a combiner."
    return "Every pair travels, unless it can be merged with others first. Yield fewer pairs."
