"""Running a `ByKey`: first the first turn with each key, then the second, and so on."""

from collections import Counter, defaultdict

import numpy as np

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.execute.frames import OWNER, Frame, Outcome
from nbmapreduce.compiler.execute.loops import Runner
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.convert import append, typed
from nbmapreduce.compiler.vectors.failures import failures
from nbmapreduce.compiler.vectors.groups import group
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.vector import Constant, Mask, Numbers, Taken, Vector, where

_KINDS: dict[str, set[type]] = {
    "add": {set},
    "append": {list},
    "store": {dict, Counter, defaultdict},
}


def by_key(run: Runner, node: tree.ByKey, frame: Frame, outcome: Outcome) -> Frame:
    """Each row of the frame is a turn. Gives those that reach the end."""
    keys = run.value(node.test, frame)
    if (failed := failures(keys)) is not None:
        frame, keys = frame.narrow(kept := where(~failed)), keys.take(kept)
    if not frame.size:
        return frame
    groups = group(frame.get(OWNER).numbers(), keys)
    following = np.empty(frame.size, np.int64)  # for each turn, the next with the same key
    following[groups.order[:-1]] = groups.order[1:]
    following[groups.order.take(groups.starts + groups.sizes - 1)] = -1
    waiting = np.ones(frame.size, bool)
    waiting[groups.firsts] = False
    rows, ends = where(~waiting), list[Frame]()
    has, held = _at_first(run, node, frame.narrow(rows).get(node.container), keys.take(rows))
    while len(rows):
        if not run.budget.allows_round(len(rows), len(ends), len(ends)):
            raise Unsupported("meets the same key in many turns")
        turn, logged = Frame(len(rows), frame, rows), len(outcome.logs.get(node.container, ()))
        turn.variables.update(zip(node.given, (keys.take(rows), Numbers(has), held), strict=True))
        ends.append(run.block(node.then, turn, outcome))
        has, values, sources = has.copy(), [held], np.arange(len(rows))
        for changed, entries in outcome.logs.get(node.container, [])[logged:]:
            has[places := changed.places(turn)] = True
            if node.action == "store":
                assert isinstance(entries, Records)
                sources[places] = sum(each.size for each in values) + np.arange(entries.size)
                values.append(entries.fields[3])
        going = where((later := following.take(rows)) >= 0)
        going = going.take(np.argsort(later.take(going), kind="stable"))
        rows, has = later.take(going), has.take(going)
        if node.action != "store" and has.all():  # nothing more can change
            rows = where(waiting)
            has = np.ones(len(rows), bool)
        waiting[rows] = False
        is_held = node.action == "store" and len(rows)
        held = append(values).take(sources.take(going)) if is_held else Constant(None, len(rows))
    return frame.join(ends, node.joined)


def _at_first(run: Runner, node: tree.ByKey, start: Vector, keys: Vector) -> tuple[Mask, Vector]:
    """Whether each key was there before these turns, and with what value."""
    whole, apply = (start.base if isinstance(start, Taken) else start), run.dispatcher.apply
    if not whole.resolve().kinds <= _KINDS[node.action]:
        raise Unsupported("changes objects of other types")
    has, held = np.zeros(keys.size, bool), Constant(None, keys.size)
    if not typed(apply("bool({})", [whole])).numbers().any():
        return has, held
    if (found := typed(apply("{} in {}", [keys, start]))).kind is not bool:
        raise Unsupported("uses objects of other types as keys")
    return found.numbers(), apply("{}.get({})", [start, keys]) if node.action == "store" else held
