"""Capturing a set of local modules, or finding that an earlier capture still holds."""

import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from nbmapreduce.closures.closure import setup_blob
from nbmapreduce.closures.importer import ShippedModule
from nbmapreduce.closures.lending import changing_hands
from nbmapreduce.closures.modules import local_modules
from nbmapreduce.closures.pickler import Manner, References, one_copy
from nbmapreduce.closures.slots import Slot, kept_aside
from nbmapreduce.closures.snapshot import Snapshot
from nbmapreduce.closures.variables import StateCapture, notebook_text, times_cleared
from nbmapreduce.core.sizes import MB
from nbmapreduce.core.stages import Blob


class States(NamedTuple):
    blobs: tuple[Blob, ...]
    classes: dict[str, type]  # the notebook's that they hold, by token
    references: References


class _Earlier(NamedTuple):
    states: States  # without its blobs: it is forgotten once nothing else has them
    blobs: list[weakref.ref[Blob]]
    sources: dict[str, ShippedModule]
    mentioned: set[str]  # the modules that their values lead to
    behind: list[tuple[str, Slot]]
    cells: int
    capture: StateCapture  # which keeps the objects behind the references alive
    snapshot: Snapshot | None  # from just before it


_earlier: dict[frozenset[str], _Earlier] = {}
# Small captures outlive their Datasets for a while, so that the next job can reuse them.
_recent: deque[list[Blob]] = deque(maxlen=4)


def _cells(behind: list[tuple[str, Slot]]) -> int:
    """Changes when the notebook's text may say something new about the modules."""
    return len(notebook_text()) if behind else times_cleared()


def states_of(modules: list[ShippedModule], manner: Manner) -> States:
    with changing_hands:
        return _states_of(modules, manner)


def _states_of(modules: list[ShippedModule], manner: Manner) -> States:
    """The first step takes no snapshot, since it may be the only one."""
    sources = {module.name: module for module in modules}
    earlier = None if kept_aside else _earlier.get(frozenset(sources))
    if earlier is None or earlier.cells != _cells(earlier.behind):
        return _capture(modules, manner, None)
    blobs = tuple(filter(None, (reference() for reference in earlier.blobs)))
    sources |= {m.name: m for m in local_modules(earlier.mentioned, known=sources)}
    if len(blobs) != len(earlier.blobs) or sources != earlier.sources:
        return _capture(modules, manner, None)
    if earlier.snapshot and earlier.snapshot.holds():
        return earlier.states._replace(blobs=blobs)
    return _capture(modules, manner, earlier)


def _capture(modules: list[ShippedModule], manner: Manner, earlier: _Earlier | None) -> States:
    key, snapshot = frozenset(module.name for module in modules), None
    if earlier:
        with suppress(AttributeError, KeyError):  # what held one of these is gone
            left = [slot.get(sys.modules[name]) for name, slot in earlier.behind]
            snapshot = Snapshot(earlier.sources, left)
    capture, blobs, behind = StateCapture(manner), list[Blob](), list[tuple[str, Slot]]()
    sources, classes, mentioned = dict[str, ShippedModule](), dict[str, type](), set[str]()
    while modules:
        for module in modules:
            state, pickled = capture.of(module)
            sources[module.name] = module
            blobs.append(one_copy(setup_blob(module._replace(state=state._asdict()))))
            blobs += pickled.large.values()
            pickled.large.clear()
            behind += [(module.name, slot) for slot in capture.refused]
            classes |= pickled.classes
            mentioned |= pickled.modules
        modules = local_modules(mentioned, known=sources)
    if earlier and (earlier.sources, earlier.behind) != (sources, behind):
        snapshot = None
    if sum(len(blob.data) for blob in blobs) < MB:
        _recent.append(blobs)
    states = States((), classes, capture.references)
    weak = [weakref.ref(blob, lambda _: _earlier.pop(key, None)) for blob in blobs]
    _earlier[key] = _Earlier(
        states, weak, sources, mentioned, behind, _cells(behind), capture, snapshot
    )
    return states._replace(blobs=tuple(blobs))
