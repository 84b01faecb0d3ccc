"""Making and reading dicts, Counters and sets whose keys differ from row to row."""

from collections import Counter

import numpy as np

from nbmapreduce.compiler.ops.containers import list_slice, unpack, with_default
from nbmapreduce.compiler.ops.ordering import sort_by, sort_distinct, sort_items
from nbmapreduce.compiler.ops.sequences import equal_items, without
from nbmapreduce.compiler.ops.table import FORMS, Outcome, op
from nbmapreduce.compiler.vectors.convert import append, as_lists, merge
from nbmapreduce.compiler.vectors.groups import are_keys, group, tally
from nbmapreduce.compiler.vectors.keyed import COUNTER, Dicts, Keyed, Sets
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import (
    MAX_ITEMS,
    Constant,
    Indexes,
    Numbers,
    Vector,
)

FORMS.update(dicts=Dicts, sets=Sets)


@op("set({})", "list", "spans")
def to_set(values: Vector) -> Outcome:
    a = as_lists(values)[0]
    return Sets(a) if are_keys(a.flat) else None


@op("collections.Counter({})", "list", "spans")
def counter(values: Vector) -> Outcome:
    if not are_keys((a := as_lists(values)[0]).flat):
        return None
    firsts, sizes = tally(a.parents, a.flat)
    lengths = np.bincount(a.parents[firsts], minlength=a.size)
    return Dicts.of(lengths, a.flat.take(firsts), Numbers(sizes), COUNTER)


@op("dict({})", "list")
def from_items(a: Lists) -> Outcome:
    items = a.flat.resolve()
    if not isinstance(items, Records) or items.keys is not None or unpack(items) is None:
        return None
    keys, values = items.fields
    if not are_keys(keys):
        return None
    groups = group(a.parents, keys)
    order = groups.by_appearance()
    firsts, lasts = groups.firsts[order], groups.order[(groups.starts + groups.sizes - 1)[order]]
    lengths = np.bincount(a.parents[firsts], minlength=a.size)
    return Dicts.of(lengths, keys.take(firsts), values.take(lasts))


op("dict({})", "dicts")(lambda a: Dicts(a.lists))
op("list({}.items())", "dicts")(lambda a: a.lists)
op("list({}.keys())", "dicts")(lambda a: a.keys)
op("list({})", "dicts")(lambda a: a.keys)
op("list({}.values())", "dicts")(lambda a: a.values)
op("sorted({})", "dicts")(lambda a: sort_items(a.keys))
op("sorted({})", "sets")(lambda a: sort_distinct(a.lists))
op("len({})", "dicts")(lambda a: Numbers(a.lists.lengths))
op("bool({})", "dicts", "sets")(lambda a: Numbers(a.lists.lengths > 0))
op("{} is None", "dicts", "sets")(lambda a: Constant(False, a.size))
op("isinstance({}, (dict,))", "dict", "dicts")(lambda a: Constant(True, a.size))


@op("{}.most_common()", "dicts")
@op("{}.most_common({})", "dicts, =int")
def most_common(a: Dicts, count: int | None = None) -> Outcome:
    ordered = sort_by(a.lists, a.values, True) if a.type.maker is Counter else None
    if not isinstance(ordered, Lists):
        return None
    return ordered if count is None else list_slice(ordered, None, max(count, 0))


def _find(a: Keyed, wanted: Vector) -> Indexes:
    """Where among `a.lists.items` each row's container has its key, or -1."""
    keys = a.keys if isinstance(a, Dicts) else a.lists
    if wanted.size == keys.items.size and wanted is keys.items.resolve():
        places = np.arange(a.size)  # a loop over the container's own keys
        if ((places >= keys.starts) & (places < keys.starts + keys.lengths)).all():
            return places
    is_short = keys.lengths.sum() <= min(max(4 * a.size, keys.items.size), MAX_ITEMS)
    if is_short and (equal := equal_items(keys, wanted)) is not None:
        places, found = np.full(a.size, -1), np.flatnonzero(equal)
        rows = keys.parents[found]
        places[rows] = found + (keys.starts + keys.lengths - np.cumsum(keys.lengths))[rows]
        return places
    # In a loop, many rows ask of one container. It is known by its start, and is read once.
    owners = np.where(keys.lengths > 0, keys.starts, keys.items.size)
    lengths = np.zeros(keys.items.size + 1, np.int64)
    lengths[owners] = keys.lengths
    starts = np.flatnonzero(lengths)
    places = Lists(starts, lengths[starts], Numbers(np.arange(keys.items.size))).flat.numbers()
    rows = np.concatenate([np.repeat(starts, lengths[starts]), owners])
    groups = group(rows, append([keys.items.take(places), wanted]))
    firsts = np.empty(len(rows), np.int64)
    firsts[groups.order] = np.repeat(groups.firsts, groups.sizes)
    return np.asarray(np.append(places, -1)[np.minimum(firsts[len(places) :], len(places))])


@op("{} in {}", "any, dicts", "any, sets")
def has_key(key: Vector, a: Keyed) -> Outcome:
    return Numbers(_find(a, key) >= 0) if are_keys(key) else None


@op("{}.get({})", "dicts, any")
@op("{}.get({}, {})", "dicts, any, any")
def get(a: Dicts, key: Vector, default: Vector | None = None) -> Outcome:
    if not are_keys(key):
        return None
    places = _find(a, key)
    return with_default(a.values.items.take(places), places < 0, default or Constant(None, a.size))


@op("{}[{}]", "dicts, any")
def item(a: Dicts, key: Vector) -> Outcome:
    """A missing key fails. So it does in a defaultdict, which the reading would change."""
    if a.type.maker is Counter:
        return get(a, key, Constant(0, a.size))
    if not are_keys(key):
        return None
    found = np.flatnonzero((places := _find(a, key)) >= 0)
    return merge([(found, a.values.items.take(places[found]))], a.size)


@op("missing({}, {})", "dicts, any")
def missing(a: Dicts, key: Vector) -> Outcome:
    if not a.type.default or not are_keys(key):
        return None
    return a.type.default(a.size), _find(a, key) >= 0


@op("popped({}, {})", "dicts, any")
def popped(a: Dicts, key: Vector) -> Outcome:
    if not are_keys(key):
        return None
    missing = (places := _find(a, key)) < 0
    return with_default(a.values.items.take(places), missing, Constant(None, a.size)), missing


@op("after_pop({}, {})", "dicts, any")
@op("after_pop({}, {}, {})", "dicts, any, any")
def after_pop(a: Dicts, key: Vector, default: Vector | None = None) -> Outcome:
    if not are_keys(key):
        return None
    places = _find(a, key)
    rest = a.holding(without(a.lists, places - a.lists.starts, places >= 0))
    return rest, None if default else places < 0


op("popped({}, {}, {})", "dicts, any, any")(get)
