"""Applying a log of changes, for all rows at once. A dict's log takes one grouping by key."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from nbmapreduce.compiler.execute.dispatch import OP_GAIN, Dispatcher
from nbmapreduce.compiler.execute.frames import as_logs
from nbmapreduce.compiler.ops.arrays import with_elements
from nbmapreduce.compiler.ops.numbers import SAFE, magnitude
from nbmapreduce.compiler.tree import Fold, Missing, TooLarge, Unsupported
from nbmapreduce.compiler.vectors.convert import append, as_lists, interleave, merge, typed
from nbmapreduce.compiler.vectors.failures import failures
from nbmapreduce.compiler.vectors.groups import are_keys, group, tally
from nbmapreduce.compiler.vectors.keyed import COUNTER, DICT, Dicts, Sets
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.nested import Lists, Mixed, Records, ranges
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    MAX_ITEMS,
    Constant,
    Indexes,
    Numbers,
    Vector,
    is_constant,
)

FOLD_LOSS = 100_000  # nanoseconds, however few its entries
LONG_TEXT = 128  # characters, beyond which copying a piece costs more than a turn in Python


@dataclasses.dataclass
class Folder:
    dispatcher: Dispatcher
    reject: Callable[[Indexes], None]

    def fold(self, fold: Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        """Each row's value after its entries. `records` are rejected where that fails."""
        if not entries.lengths.all():
            some, others = np.flatnonzero(entries.lengths), np.flatnonzero(entries.lengths == 0)
            if not len(some):
                return start
            logs = Lists.of(entries.lengths[some], entries.flat)
            changed = self.fold(fold, start.take(some), logs, records[some])
            return merge(
                [(some, changed), (others, _like(changed, start.take(others)))], start.size
            )
        if fold == Fold("store"):
            return entries.items.take(entries.starts + entries.lengths - 1)
        if isinstance(start := start.resolve(), Mixed):
            pieces = [
                (rows, self.fold(fold, part, entries.gather(rows), records[rows]))
                for rows, part in start.pieces()
            ]
            return merge(pieces, start.size)
        self.dispatcher.gain += OP_GAIN * entries.flat.size - FOLD_LOSS
        if is_constant(start, FAILED):
            result = start
        elif fold.depth:
            result = self._inside(fold._replace(depth=fold.depth - 1), start, entries, records)
        elif fold.is_of_container:
            result = self._grown(fold, start, entries, records)
        else:
            result = self._reduced(fold, start, entries)
        if (failed := failures(result)) is not None:
            self.reject(records[failed])
        return result

    def _reduced(self, fold: Fold, start: Vector, entries: Lists) -> Vector:
        apply = self.dispatcher.apply
        if fold.action == "+=":
            start = apply("immutable({})", [start])
        adds = fold.action in ("+", "+=")
        pairwise = "{} + {}" if adds else fold.action + "({}, {})"
        if entries.flat.size == entries.size:
            return apply(pairwise, [start, entries.flat])
        refuse_long_texts(fold, start, entries.flat)
        kinds = tuple(v.kind if v.kind is str else typed(v).kind for v in (start, entries.flat))
        if adds and kinds in ((int, int), (int, bool)):
            return apply(pairwise, [start, apply("sum({})", [entries])])
        if adds and kinds == (str, str):
            return apply(
                pairwise, [start, apply("{}.join({})", [Constant("", start.size), entries])]
            )
        of_floats = kinds in ((int, float), (float, float))
        if adds and isinstance(start, Constant) and not (of_floats and start.value):
            return apply("add_up({}, {})", [entries, start])
        if not adds and kinds[0] in (int, float) and kinds[1] is int:
            return apply(pairwise, [start, apply(fold.action + "({})", [entries])])
        if adds and kinds == (int, float):  # as its first addition would make it
            start = apply("float({})", [start])
        whole = _joined(interleave([start], start.size), entries)
        if not adds:
            return apply(fold.action + "({})", [whole])
        if of_floats and not np.signbit(typed(start).numbers()).any():
            return apply("add_up({}, {})", [whole, Constant(0.0, start.size)])
        return apply("add_up({}, {})", [entries, start])

    def _grown(self, fold: Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        if fold.action == "update" and not isinstance(start, Sets):
            return self._updated(_as_dicts(start), entries, records)
        if fold.action in ("extend", "update"):
            if fold.action == "update" and not entries.flat.resolve().kinds <= {list, tuple, str}:
                raise Unsupported("updates a set from a set, which decides its order")
            entries = self._flattened(entries, entries.flat, records)
        if fold.action in ("append", "extend") and start.kinds == {list}:
            return _joined(as_lists(start)[0], entries)
        if fold.action in ("add", "update") and isinstance(start, Sets) and _are_keys(entries.flat):
            return Sets(_joined(start.lists, entries))
        raise Unsupported(f"calls `{fold.action}` of objects of other types")

    def _flattened(self, entries: Lists, iterables: Vector, records: Indexes) -> Lists:
        lists, not_iterable = as_lists(iterables)
        self.reject(records[entries.parents[not_iterable]])
        return Lists.of(np.add.reduceat(lists.lengths, entries.flat_starts), lists.flat)

    def _updated(self, start: Dicts, entries: Lists, records: Indexes) -> Vector:
        """`update`, which adds to a Counter's values and replaces those of other dicts."""
        given, counts = entries.flat.resolve(), start.type.maker is Counter
        if counts and given.kinds <= {list, tuple, str}:
            items = self._flattened(entries, given, records)
            keys: Vector = items.flat
            values: Vector = Constant(1, keys.size)
        else:
            items = self._flattened(entries, (dicts := _as_dicts(given)).keys, records)
            keys, values = items.flat, dicts.values.flat
            if counts and values.size and typed(values).kind is not int:
                raise Unsupported("counts with something other than ints")
        ask, none = Constant(int(Missing.ASK), keys.size), Constant(None, keys.size)
        log = Lists.of(items.lengths, Records([keys, ask, none, values], None, keys.size))
        return self.fold(Fold("+" if counts else "store", 1), start, log, records)

    def _inside(self, inner: Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        log = entries.flat.resolve()
        assert isinstance(log, Records)
        keys, missing, defaults, rest = log.fields
        name = keys.value if isinstance(keys, Constant) and type(keys.value) is str else None
        ways = typed(missing).numbers()
        if (is_field := ways == Missing.FIELD).any():
            if not is_field.all():
                raise Unsupported("changes both items and attributes")
            return self._in_fields(inner, start, entries, records)
        if not inner.depth and (ways == Missing.ELEMENT).all():
            return with_elements(inner.action, start, entries.parents, keys, rest)
        if start.kinds == {list}:
            self.reject(records[entries.parents[ways != Missing.ASK]])
            return self._in_lists(inner, as_lists(start)[0], entries, keys, rest, records)
        if name is not None and start.kinds == {dict} and not isinstance(start, Dicts):
            is_there = isinstance(start, Records) and name in (start.keys or ())
            if not ways.any() and (is_there or inner == Fold("store")):
                old = self.dispatcher.apply("{}.get({})", [start, Constant(name, start.size)])
                new = self.fold(inner, old, Lists.of(entries.lengths, rest), records)
                both = [start, Records([new], (name,), start.size)]
                return self.dispatcher.apply("updated({}, {})", both)
        return self._in_dicts(inner, _as_dicts(start), entries, log, records)

    def _in_fields(self, inner: Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        log = entries.flat.resolve()
        assert isinstance(log, Records)
        names, rest = log.fields[0], log.fields[3]
        for name, logs in _by_name(names, entries, rest):
            sets_all = inner == Fold("store") and logs.lengths.all()
            old = name if sets_all else self.dispatcher.apply("field({}, {})", [start, name])
            if (failed := failures(old)) is not None:
                self.reject(records[failed])
            new = self.fold(inner, old, logs, records)
            start = self.dispatcher.apply("with_field({}, {}, {})", [start, name, new])
        return start

    def _in_lists(
        self,
        inner: Fold,
        start: Lists,
        entries: Lists,
        keys: Vector,
        rest: Vector,
        records: Indexes,
    ) -> Vector:
        if (keys := typed(keys)).kind not in (int, bool):
            raise Unsupported("indexes a list with something other than ints")
        parents, items = entries.parents, start.flat
        lengths = start.lengths[parents]
        indexes = keys.numbers() + lengths * (keys.numbers() < 0)
        if (outside := (indexes < 0) | (indexes >= lengths)).any():
            self.reject(records[parents[outside]])
            kept = np.flatnonzero(~outside)
            parents, indexes, rest = parents[kept], indexes[kept], rest.take(kept)
        if inner in (Fold("+"), Fold("+=")):
            places = start.flat_starts[parents] + indexes
            if (sums := _added_at(typed(items), places, typed(rest))) is not None:
                return Lists.of(start.lengths, sums)
        groups = group(parents, Numbers(indexes))
        owners = parents[groups.firsts]
        places = start.flat_starts[owners] + indexes[groups.firsts]
        logs = Lists.of(groups.sizes, rest.take(groups.order))
        changed = self.fold(inner, items.take(places), logs, records[owners])
        sources = np.arange(items.size)
        sources[places] = items.size + np.arange(len(places))
        return Lists.of(start.lengths, append([items, changed]).take(sources).resolve())

    def _in_dicts(
        self, inner: Fold, start: Dicts, entries: Lists, log: Records, records: Indexes
    ) -> Vector:
        keys, missing, defaults, rest = log.fields
        held, parents = int(start.lists.lengths.sum()), entries.parents
        if not held and (counts := _counted(inner, start, parents, log)):
            return counts
        if held:  # the keys that it has come first, and so begin their groups
            keys = append([start.keys.flat, keys])
            parents = np.concatenate([start.lists.parents, parents])
        groups = group(parents, keys)
        firsts = groups.firsts
        owners, new = parents[firsts], np.flatnonzero(firsts >= held)
        ways = typed(missing).numbers()[firsts[new] - held]
        asking, given = new[ways == Missing.ASK], new[ways != Missing.ASK]
        old = np.flatnonzero(firsts < held)
        pieces = [(old, start.values.flat.take(firsts[old]))] if held else []
        pieces.append((given, defaults.take(firsts[given] - held)))
        if start.type.default and len(asking):
            pieces.append((asking, start.type.default(len(asking))))
        skipped = firsts < held
        skipped[new[ways == Missing.INSTEAD]] = True
        sizes = groups.sizes - skipped
        order = np.delete(groups.order, groups.starts[skipped]) if skipped.any() else groups.order
        before = merge([piece for piece in pieces if len(piece[0])], len(firsts))
        values = self.fold(inner, before, Lists.of(sizes, rest.take(order - held)), records[owners])
        order = groups.by_appearance()
        if held:
            order = order[np.argsort(owners[order], kind="stable")]
        lengths = np.bincount(owners, minlength=start.size)
        return Dicts.of(lengths, keys.take(firsts[order]), values.take(order), start.type)


def refuse_long_texts(fold: Fold, start: Vector, pieces: Vector) -> None:
    if fold.action in ("+", "+=") and start.kind is str and pieces.size:
        sample = pieces.take(np.arange(0, pieces.size, pieces.size // 64 + 1))
        if Objects(sample.objects()).mean_length > LONG_TEXT:
            raise Unsupported("builds long texts, which Python does in place")


def _added_at(items: Vector, places: Indexes, amounts: Vector) -> Numbers | None:
    """Counts in a list need no grouping, since the order of their additions cannot matter."""
    if items.kind is not int or amounts.kind is not int:
        return None
    if magnitude(items) + magnitude(amounts) * amounts.size >= SAFE:
        return None
    sums = items.numbers().copy()
    np.add.at(sums, places, np.ascontiguousarray(amounts.numbers()))
    return Numbers(sums)


def _counted(inner: Fold, empty: Dicts, parents: Indexes, log: Records) -> Dicts | None:
    """Where each entry adds the same number, it is enough to know how often each key comes."""
    keys, missing, first, step = log.fields
    if inner not in (Fold("+"), Fold("+=")) or not isinstance(missing, Constant):
        return None
    if missing.value == Missing.ASK:
        first = empty.type.default(1) if empty.type.default else Constant(None, 1)
    if not (isinstance(first, Constant) and isinstance(step, Constant)):
        return None
    if not first.kind is step.kind is int or abs(first.value) + abs(step.value) * keys.size >= SAFE:
        return None
    firsts, sizes = tally(parents, keys)
    totals = Numbers(first.value + step.value * (sizes - (missing.value == Missing.INSTEAD)))
    lengths = np.bincount(parents.take(firsts), minlength=empty.size)
    return Dicts.of(lengths, keys.take(firsts), totals, empty.type)


def _by_name(names: Vector, entries: Lists, rest: Vector) -> Iterator[tuple[Constant, Lists]]:
    """The log of each attribute, in the order in which they are first changed."""
    if isinstance(names, Constant):
        yield Constant(names.value, entries.size), Lists.of(entries.lengths, rest)
        return
    groups = group(np.zeros(names.size, np.int64), names)
    for number in groups.by_appearance():
        some = groups.order[groups.starts[number] :][: groups.sizes[number]]
        name = Constant(names.take(some[:1]).objects()[0], entries.size)
        yield name, as_logs([(entries.parents[some], rest.take(some))], entries.size)


def _are_keys(items: Vector) -> bool:
    """Of one type or of several."""
    if isinstance(items := items.resolve(), Mixed):
        return all(_are_keys(part) for _, part in items.pieces())
    return are_keys(items) or is_constant(items, None)


def _joined(a: Lists, b: Lists) -> Lists:
    """`a + b`."""
    if not a.lengths.any() or not b.lengths.any():
        return b if b.lengths.any() else a
    if a.flat.size + b.flat.size > 4 * MAX_ITEMS:
        raise TooLarge
    starts = np.column_stack([a.flat_starts, a.flat.size + b.flat_starts]).ravel()
    lengths = np.column_stack([a.lengths, b.lengths]).ravel()
    items = append([a.flat, b.flat]).take(ranges(starts, lengths))
    return Lists.of(a.lengths + b.lengths, items)


def _as_dicts(vector: Vector) -> Dicts:
    if isinstance(vector, Dicts):
        return vector
    size = vector.size
    if isinstance(vector, Records) and vector.keys is not None:
        names = interleave([Constant(name, size) for name in vector.keys], size)
        return Dicts.of(names.lengths, names.flat, interleave(vector.fields, size).flat)
    if vector.kinds != {dict} and vector.kinds != {Counter}:
        raise Unsupported("changes objects of other types")
    dicts = vector.objects()
    keys, values = chain.from_iterable(dicts), chain.from_iterable(map(dict.values, dicts))
    lengths = np.fromiter(map(len, dicts), np.int64, size)
    kind = DICT if vector.kinds == {dict} else COUNTER
    return Dicts.of(lengths, Objects(list(keys)), Objects(list(values)), kind)


def _like(changed: Vector, unchanged: Vector) -> Vector:
    """In the form of the rows that were changed, so that all stay one vector."""
    both_dicts = isinstance(changed, Dicts) and unchanged.resolve().kinds == {dict}
    return _as_dicts(unchanged.resolve()) if both_dicts else unchanged
