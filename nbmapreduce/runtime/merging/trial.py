"""Compares merging in one go with merging in parts, on copies of a few of a task's groups.

Map tasks try the values as they were given. Reduce tasks try the partial results that reach them,
since values from different map tasks meet only there.
"""

import textwrap
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

from nbmapreduce import closures
from nbmapreduce.closures.scope import in_notebook
from nbmapreduce.core.effects import Blocked, confined
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import MB
from nbmapreduce.plan.merges import Entries, KnownMerge, merges_within
from nbmapreduce.plan.operators import CombinedReduce, Fold
from nbmapreduce.records.batch import Batch, Pairs, Rows
from nbmapreduce.records.grouping import Grouping
from nbmapreduce.runtime.agreement import Agreement, equal, shown
from nbmapreduce.runtime.merging.samples import (
    FEWEST_VALUES,
    Sample,
    largest_groups,
    samples_of,
    some_of,
)
from nbmapreduce.runtime.merging.ways import Aggregating, Combining, EncodedReduce, Merging, Ways
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.workspace import Workspace

# The first map task tries more groups and larger values than every task can afford to.
GROUPS, FIRST_TASK_GROUPS = 1, 4
VALUE_BYTES, FIRST_TASK_VALUE_BYTES = 32_768, 4 * MB
# A sample is repeated up to these sizes to move a reducer: one that gives records, or none yet.
GROWTH, REPEATED_BYTES, SILENT_REPEATED_BYTES = 8, 8192, MB
ADVICE_WIDTH = 90  # a notebook does not wrap an error's lines
# On these, the add, min and max that the compiler recognises are Python's own.
_BUILT_IN = {int, float, bool, str, bytes, list, tuple}
_RAISED = object()

Cut = tuple[int, ...]  # where each part but the first starts


class Trial:
    """Runs once in a task, on the first groups that it is given."""

    def __init__(
        self, workspace: Workspace, how: Fold | CombinedReduce | None, map_side: bool
    ) -> None:
        self._workspace, self._map_side = workspace, map_side
        # `mr.check` forces a number of combiner passes, and then compares the answers itself.
        forced = isinstance(how, CombinedReduce) and workspace.settings.combiner_passes is not None
        self._how = how if workspace.settings.check_merges and not forced else None

    def on_pairs(self, pairs: Pairs) -> None:
        if self._how is not None:
            self.on_groups(*some_of(pairs))

    def on_groups(self, groups: Grouping, values: Batch) -> None:
        how, workspace = self._how, self._workspace
        if how is None or not len(values):
            return
        self._how = None
        only_merges = isinstance(how, Fold) and not (how.step and self._map_side)
        if isinstance(how, Fold) and only_merges and _is_proven(how, values):
            return
        # A step or a combiner can spoil a key's only value. A merge never sees it.
        fewest = 1 if self._map_side and not only_merges else 2
        thorough = self._map_side and workspace.spec.index == 0
        limits = (FIRST_TASK_GROUPS, FIRST_TASK_VALUE_BYTES) if thorough else (GROUPS, VALUE_BYTES)
        largest = largest_groups(groups, values, fewest)
        if isinstance(how, EncodedReduce):
            decode = self._load(how.decoder.function)
            decoded = (decode(key, members.rows()) for key, members in largest)
            largest = ((key, Rows(members)) for key, members in decoded)
        samples = samples_of(largest, *limits)
        if not samples:
            return
        # In a scope of its own, what the functions do to their captured values is thrown away.
        with workspace.unobserved(), closures.task_scope(workspace.spec.job, in_notebook()):
            ways = self._ways(how)
            harmless = isinstance(how, Fold) or how.reducer.pure
            found = None
            with nullcontext() if harmless else confined():
                found = _Comparison(workspace, ways).first_difference(samples, thorough)
            if found:
                raise self._refusal(how, ways, found)

    def _load(self, closure: Any) -> Any:
        return closure.load(self._workspace.host.blob)

    def _ways(self, how: Fold | CombinedReduce) -> Ways:
        load = self._load
        if isinstance(how, CombinedReduce):
            return Combining(how, load)
        return Aggregating(how, load) if how.step and self._map_side else Merging(how, load)

    def _refusal(self, how: Fold | CombinedReduce, ways: Ways, found: "_Difference") -> StepFailed:
        keyed = isinstance(how, CombinedReduce) or how.keyed
        values = found.sample.values()
        what = "Values" if self._map_side else "Partial results"
        of_key = f" of the key {shown(found.sample.key())}" if keyed else ""

        def way(cut: Cut | None) -> str:
            return "In one go" if cut is None else f"In the parts {shown(_parts(values, cut))}"

        lines = [
            f"{ways.fault}, so the result would depend on the partitions.",
            f"  {what}{of_key}, filled out if few: {shown(values)}",
            *(f"  {way(cut)}: {shown(answer)}" for cut, answer in found.answers),
            textwrap.fill(ways.advice, ADVICE_WIDTH),
            "If the difference is meant, as in a sketch or a sample, run the job inside",
            "`with mr.options(check_merges=False):`, or give a magic --no-check-merges.",
        ]
        label = how.combiner.label if isinstance(how, CombinedReduce) else how.label
        return StepFailed(UsageError("\n".join(lines)), label)


def _is_proven(fold: Fold, values: Batch) -> bool:
    if fold.merge is None:
        return True
    if not isinstance(fold.known, KnownMerge):
        return False
    # A default for a dict's new keys may be counted once in each part.
    has_default = any(isinstance(each, Entries) for each in merges_within(fold.known.merge))
    return not has_default and type(values.slice(0, 1).rows()[0]) in _BUILT_IN


class _Difference(NamedTuple):
    sample: Sample
    answers: tuple[tuple[Cut | None, Any], ...]  # two that differ; no cut is "in one go"


class _Comparison:
    def __init__(self, workspace: Workspace, ways: Ways) -> None:
        self._workspace, self._ways = workspace, ways

    def first_difference(self, samples: list[Sample], thorough: bool) -> _Difference | None:
        for sample in samples:
            if found := self._difference(sample, _cuts(sample)):
                return found
        if samples[0].is_large:
            return None
        longer = self._lengthened(samples[0], thorough)
        return self._difference(longer, [None, (1,), (len(longer.pickles) // 2,)])

    def _lengthened(self, sample: Sample, thorough: bool) -> Sample:
        """Its two halves hold the same values, as two tasks' shares of a large group may.

        It is also long enough to pass a reducer's threshold, below which all ways agree.
        """
        longer = sample.repeated(2)
        if thorough and isinstance(self._ways, Combining):
            first = self._answer(sample, None)
            limit = SILENT_REPEATED_BYTES if equal(first, []) else REPEATED_BYTES
            while longer.size * GROWTH <= limit and equal(first, self._answer(longer, None)):
                longer = longer.repeated(GROWTH)
        return longer

    def _difference(self, sample: Sample, cuts: list[Cut | None]) -> _Difference | None:
        try:
            found = self._search(sample, cuts)
            # A reducer that rounds or compares a float can magnify an error in its last digit.
            if found is None or self._search(sample.coarsened(), cuts) is None:
                return None
            short = sample.shortened(FEWEST_VALUES)  # easier to read
            return self._search(short, _cuts(short)) or found
        except USER_ERRORS:  # the values or the answers cannot be compared
            return None

    def _search(self, sample: Sample, cuts: list[Cut | None]) -> _Difference | None:
        """Ways that raise are left out: if the job raises too, its error names the record."""
        answers = ((cut, self._answer(sample, cut)) for cut in cuts)
        given = (each for each in answers if each[1] is not _RAISED)
        first_cut, first = next(given, (None, None))
        agree: Agreement | None = None
        for cut, answer in given:
            if equal(first, answer):
                continue
            agree = agree or Agreement(*sample.scale())
            if agree(first, answer):
                continue
            doubled = self._answer(sample.repeated(2), first_cut)
            if agree(first, answer, doubled):
                continue
            if not agree(first, self._answer(sample, first_cut), doubled):
                return None  # it differs from itself, as with a timestamp, so nothing is shown
            return _Difference(sample, ((first_cut, first), (cut, answer)))
        return None

    def _answer(self, sample: Sample, cut: Cut | None) -> Any:
        key, values = sample.key(), sample.values()
        try:
            with (
                self._workspace.unobserved()
            ):  # anew, so that each way draws the same random numbers
                if cut is None:
                    return self._ways.in_one_go(key, values)
                return self._ways.in_parts(key, _parts(values, cut))
        except (*USER_ERRORS, Blocked):
            return _RAISED


def _cuts(sample: Sample) -> list[Cut | None]:
    """None, then: one value and the rest, halves, the rest and one value, and parts of 1, 2, ..."""
    count = len(sample.pickles)
    if sample.is_large:  # one uneven cut shows most faults
        return [None, (1,)]
    growing = tuple(start for start in (1, 3, 6, 10, 15) if start < count)
    return [None, (1,), (count // 2,), (count - 1,), growing]


def _parts(values: list[Any], cut: Cut) -> list[list[Any]]:
    return [values[start:stop] for start, stop in pairwise((0, *cut, len(values)))]
