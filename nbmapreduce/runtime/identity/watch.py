"""Finds the calls whose records may hold a copy of a captured object, or two copies of one."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from gc import get_referents
from itertools import chain, islice
from typing import Any

from nbmapreduce.closures import CallRecorder
from nbmapreduce.records import pickling
from nbmapreduce.records.copies.copying import IMMUTABLE, KEPT
from nbmapreduce.records.long_lists import LongList
from nbmapreduce.runtime.identity.trial import Suspicion, Trial, head_of, may_be
from nbmapreduce.settings.reach import is_individual, reach_of

CALLS_SEEN = 8  # of each batch, unless the copy in question is a rare value, such as NaN
STREAMED = 32  # the first records of a partition that a call reads, which are seen together
MOST_PARTS = 256
_PLAIN = frozenset([tuple, list, dict, set, frozenset])


class WatchedRecorder(CallRecorder):
    watch: "Watch"

    def to_call(self) -> Any:
        return self.watch.around(super().to_call())


class Watch:
    """One function, for the length of a task."""

    def __init__(self, function: Any, trial: Trial, every_call: bool) -> None:
        self._function, self._trial, self._every_call = function, trial, every_call
        self._originals = functools.cache(self._originals_with)

    def around(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """What to call for one batch."""
        if self._trial.is_over:
            return call
        seen = 0

        def watched(*arguments: Any) -> Any:
            nonlocal seen
            seen += 1
            if self._trial.is_over or (seen >= CALLS_SEEN and not self._every_call):
                switch.__setstate__((call, (), {}, None))  # later calls go straight there
            if len(arguments) == 1 and type(arguments[0]) is chain:
                return call(chain(self._stream(arguments[0]), arguments[0]))
            self._examine(arguments, False)
            return call(*arguments)

        switch: Any = functools.partial(watched)
        return switch  # type: ignore[no-any-return]

    def _stream(self, records: Iterator[Any]) -> Iterator[Any]:
        head = []
        for record in islice(records, STREAMED):
            head.append(record)
            if len(head).bit_count() == 1:
                self._examine([head], True)
            yield record
        while self._every_call and not self._trial.is_over and (head := list(islice(records, 1))):
            self._examine([head], True)
            yield head[0]

    def _originals_with(self, classes: frozenset[type]) -> dict[type, list[Any]]:
        """What the function holds, and the methods of the records' classes, by type."""
        by_type = defaultdict(list)
        for original in reach_of([self._function, *classes]).originals():
            by_type[type(original)].append(original)
        return dict(by_type)

    def _examine(self, arguments: Sequence[Any], streamed: bool) -> None:
        markers = self._originals(frozenset()) if self._every_call else {}
        parts, classes = _parts(arguments[-1:], markers)
        if not parts or self._trial.is_over:
            return
        arguments = list(map(head_of, arguments))
        originals = self._originals(classes)
        parts = _parts(arguments, originals)[0]
        suspicions = []
        if any(may_be(part, each) for part in parts for each in originals.get(type(part), ())):
            suspicions.append(Suspicion(parts, classes))
        if twins := _look_alikes(parts):
            suspicions.append(Suspicion(twins, None))
        for suspicion in suspicions:
            self._trial.run(arguments, streamed, suspicion)


def _parts(
    arguments: Sequence[Any], originals: dict[type, list[Any]]
) -> tuple[list[Any], frozenset[type]]:
    """Those that may be copies of something, and the classes of all instances among them."""
    found, classes, waiting = [], set(), list(arguments)
    for part in waiting:
        kind = type(part)
        if kind is float:
            if part != part:
                found.append(part)
            continue
        individual = kind not in IMMUTABLE and kind not in _PLAIN and is_individual(part)
        if individual or (kind in originals and any(may_be(part, o) for o in originals[kind])):
            found.append(part)
        if kind in IMMUTABLE or len(waiting) > MOST_PARTS:
            continue
        if kind is list or isinstance(part, LongList):
            waiting += islice(part, MOST_PARTS)
        elif kind in _PLAIN:
            waiting += get_referents(part)[:MOST_PARTS]
        elif not isinstance(part, KEPT):
            classes.add(kind)
            # The links among an instance's own parts survive copying.
            inner = get_referents(part)[:MOST_PARTS]
            waiting += _numbers(inner) if individual else inner
    return found, frozenset(classes)


def _numbers(attributes: list[Any]) -> list[Any]:
    dicts = [each for each in attributes if type(each) is dict]
    return [each for each in (*attributes, *get_referents(*dicts)) if type(each) is float]


def holds_look_alikes(record: Any) -> bool:
    return bool(_look_alikes(_parts([record], {})[0]))


def _look_alikes(parts: list[Any]) -> list[Any]:
    """Separate instances that hold the same, and so may have been one."""
    instances = {id(part): part for part in parts if is_individual(part)}
    alike = defaultdict(list)
    with suppress(Exception):  # what cannot be pickled has not been copied
        for part in instances.values() if len(instances) > 1 else ():
            alike[pickling.dumps(part)].append(part)
    return next((twins for twins in alike.values() if len(twins) > 1), [])
