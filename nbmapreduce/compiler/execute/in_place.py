"""Reading and changing `Editable` lists, at a cost that does not grow with their length.

Each function gives None, having changed nothing, if only a copy of the lists can do what is asked.
That includes every case in which some row raises.
"""

import numpy as np

from nbmapreduce.compiler.execute.dispatch import CALL_LOSS, OP_GAIN, Dispatcher
from nbmapreduce.compiler.execute.frames import NO_ROWS
from nbmapreduce.compiler.ops.containers import slice_bounds
from nbmapreduce.compiler.tree import Fold, Missing
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.editable import Editable, Store
from nbmapreduce.compiler.vectors.nested import CONTAINER_WEIGHT, Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Vector, is_constant

ITEM_LOSS = 15  # nanoseconds for each item that is copied into or out of a store
APPEND_LOSS = 40  # and for each that is added, since full lists move
_PAIRWISE = {"+": "{} + {}", "+=": "{} + {}", "min": "min({}, {})", "max": "max({}, {})"}


def as_editable(vector: Vector, dispatcher: Dispatcher) -> Vector:
    if (lists := Editable.of(vector)) is None or lists is vector:
        return vector
    dispatcher.gain -= (
        4 * CALL_LOSS + ITEM_LOSS * (vector.resolve().weight - CONTAINER_WEIGHT) * lists.size
    )
    return lists


def as_value(vector: Vector, dispatcher: Dispatcher) -> Vector:
    """What stays as it is now, whatever the loop goes on to change."""
    if type(vector) is not Editable:
        return vector
    lists = vector.resolve()
    dispatcher.gain -= CALL_LOSS + ITEM_LOSS * (lists.size + lists.flat.size)
    return lists


def apply(operation: str, lists: Editable, others: list[Vector]) -> Vector | None:
    store, others = lists.store, [each if each.kind is str else typed(each) for each in others]
    match operation, others:
        case "len({})", _:
            return Numbers(lists.lengths)
        case "bool({})", _:
            return Numbers(lists.lengths > 0)
        case "{}[{}]" | "popped({}, {})", [index]:
            places = _places(store, lists.numbers_now, index)
            return None if places is None else store.read(places)
        case "popped({})", _:
            return apply("{}[{}]", lists, [Constant(-1, lists.size)])
        case "after_pop({})", _:
            return _shortened(lists, at_start=False)
        case "after_pop({}, {})", [Constant(value=0 | -1 as end)] if type(end) is int:
            return _shortened(lists, at_start=not end)
        case "{}[{}:{}]", bounds if all(b.kind is int or is_constant(b, None) for b in bounds):
            ends = [bound if bound.kind is int else None for bound in bounds]
            skipped, kept = slice_bounds(lists.lengths, *ends)
            return store.copy(store.starts.take(lists.numbers_now) + skipped, kept)
    return None


def edited(fold: Fold, lists: Editable, entries: Lists, dispatcher: Dispatcher) -> Editable | None:
    is_one_each = entries.flat.size == lists.size and entries.lengths.all()
    is_known = fold.action == "append" or (fold.depth and fold.action in ("store", *_PAIRWISE))
    if not is_known or not (is_one_each or fold.action == "store") or not lists.is_unshared:
        return None
    if not (entry := entries.flat).size:
        return lists
    store, numbers = lists.store, lists.numbers_now
    path = [(store, numbers if is_one_each else numbers.take(entries.parents))]
    places = NO_ROWS
    for left in reversed(range(fold.depth)):
        assert isinstance(entry := entry.resolve(), Records)
        index, missing, _, entry = entry.fields
        found = _places(*path[-1], index if index.kind is str else typed(index))
        if found is None or not (typed(missing).numbers() == Missing.ASK).all():
            return None
        places = found
        if left or fold.action == "append":
            if not store.inner:
                return None
            path.append((store.inner, store.columns[0].take(places)))
            store = store.inner
    if fold.action in _PAIRWISE:
        if (old := store.read(places)).kind not in (int, float):
            return None
        entry = dispatcher.apply(_PAIRWISE[fold.action], [old, entry])
    if (columns := store.encode(entry)) is None:
        return None
    if fold.action == "append":
        store.append(path[-1][1], columns)
    else:
        store.write(places, columns)  # NumPy keeps the last of several for one place
    for each, changed in path:
        each.note_edit(changed)
    gain = -APPEND_LOSS if fold.action == "append" else len(path) * OP_GAIN
    dispatcher.gain += gain * entry.size - len(path) * 3 * CALL_LOSS
    return Editable(lists.store, numbers)


def _places(store: Store, numbers: Indexes, index: Vector) -> Indexes | None:
    if index.kind is not int:
        return None
    within, lengths = index.numbers(), store.lengths.take(numbers)
    if within[: 1 if isinstance(index, Constant) else None].min(initial=0) < 0:
        within = within + lengths * (within < 0)
        if within.min() < 0:
            return None
    return None if (within >= lengths).any() else np.asarray(store.starts.take(numbers) + within)


def _shortened(lists: Editable, at_start: bool) -> Editable | None:
    store, numbers, lengths = lists.store, lists.numbers_now, lists.lengths
    if not lengths.all() or not lists.is_unshared:
        return None
    store.lengths[numbers] = lengths - 1
    if at_start:
        store.starts[numbers] += 1
        store.room[numbers] -= 1
    store.note_edit(numbers)
    return Editable(store, numbers)
