"""Why a combiner spoils an answer: it loses something, or the reducer misreads what it gives.

Both are found by trying the two functions on a few of the values that the mapper yields.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, combinations_with_replacement
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from nbmapreduce.api.check.differences import Comparer
from nbmapreduce.api.check.runs import Run, Runner, Trial
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.closures import Closure
from nbmapreduce.core.brief import brief
from nbmapreduce.plan import nodes
from nbmapreduce.runtime.merging.ways import Combining, EncodedReduce
from nbmapreduce.runtime.reporting.failures import USER_ERRORS
from nbmapreduce.runtime.watchdog import calls_limited_to

KEYS, VALUES = 3, 7  # how many are tried

_REDUCER = (
    "The reducer takes each value for a single record. Once values are combined, one may stand "
    "for many records, so the reducer must use what is in it."
)
_MEANING = (
    "It is right without the combiner, whose values do not mean what the mapper's do. The reducer "
    "cannot tell which of the two a value came from, so both must yield the same kind."
)


class Advice(NamedTuple):
    text: str
    evidence: tuple[str, ...] = ()  # lines that show records


def combiner_advice(run: Run, runner: Runner, comparer: Comparer) -> Advice:
    """For a run that is wrong with one pass of its combiners, and right with none."""
    with suppress(*USER_ERRORS), runner.conditions(Run(Trial(), [])):  # some work only in a task
        probes = [probe for group in run.groups for probe in _probes(group, comparer)]
        with calls_limited_to(runner.call_seconds):
            for find in (_Probe.loss, _Probe.misreading):
                if advice := next(filter(None, map(find, probes)), None):
                    return advice
    return Advice("It is right without the combiner, which must not change the answer.")


def _probes(group: nodes.Group, comparer: Comparer) -> Iterator["_Probe"]:
    if group.tried:
        ways = Combining(group.tried, _load)
        groups = Dataset(group.inputs[0]).group_by_key().top(KEYS, key=_size)
        if isinstance(group.tried, EncodedReduce):
            decode = _load(group.tried.decoder.function)
            groups = [decode(key, values[:VALUES]) for key, values in groups]
        for key, values in groups:
            yield _Probe(ways, key, values[:VALUES], comparer)


def _load(closure: Closure | None) -> Any:
    assert closure is not None
    return closure.load({blob.id: blob.data for blob in closure.blobs}.__getitem__)


def _size(group: tuple[Any, list[Any]]) -> int:
    return len(group[1])


class _Probe:
    def __init__(self, ways: Combining, key: Any, values: list[Any], comparer: Comparer) -> None:
        self._ways, self._key, self._same = ways, key, comparer.same
        self._singles = [[value] for value in values]
        twos = map(list, combinations_with_replacement(values, 2))
        self._combined = [
            (share, ways.combined(key, copy.deepcopy(share))) for share in (*self._singles, *twos)
        ]

    def _reduced(self, values: list[Any]) -> Any:
        return self._ways.in_one_go(self._key, copy.deepcopy(values))

    def _averages(self) -> bool:
        return all(
            all(isinstance(value, Real) for value in share) and self._same(combined, [fmean(share)])
            for share, combined in self._combined
        ) and not all(self._same(single, self._singles[0]) for single in self._singles)

    def loss(self) -> Advice | None:
        """Two shares that must count differently, and combine alike: no reducer could be right."""
        for (one, combined), (other, alike) in combinations(self._combined, 2):
            if self._same(combined, alike) and any(
                not self._same(self._reduced(one + rest), self._reduced(other + rest))
                for rest in ([], *self._singles)
            ):
                return Advice(
                    "It is right without the combiner, which loses something that the reducer "
                    "needs. The combiner sees only one task's share of a key's values, so it must "
                    "pass on enough for that share to be merged with the others."
                    + " For a mean, that is (sum, count)."
                    * self._averages(),
                    (
                        f"The combiner gives {brief(combined)} for both of these:",
                        f"  {brief(one)}",
                        f"  {brief(other)}",
                    ),
                )
        return None

    def misreading(self) -> Advice | None:
        for share, combined in self._combined:
            wanted = self._reduced(share)
            try:
                got = self._reduced(combined)
            except USER_ERRORS as error:
                got = error
            if not self._same(got, wanted):
                evidence = (
                    f"For the values {brief(share)}, the reducer gives {brief(wanted)}.",
                    f"Combined, they are {brief(combined)}, and it gives {brief(got)}.",
                )
                as_for_one = self._same(got, self._reduced(share[:1]))
                return Advice(_REDUCER if as_for_one else _MEANING, evidence)
        return None
