"""Fixing a function, a value or the classes of some records, with all that they refer to."""

from collections.abc import Hashable, Iterable, Mapping

from nbmapreduce.closures.capturing.function_pickling import stand_alone_key
from nbmapreduce.closures.capturing.large_values import forget_abandoned
from nbmapreduce.closures.capturing.pickler import dump
from nbmapreduce.closures.capturing.writer import PickleOptions, References
from nbmapreduce.closures.loading.closure import (
    CLASS_MARK,
    MODULE_TOKEN,
    Closure,
    Definition,
    is_task_class,
    open_setup,
    setup_blob,
)
from nbmapreduce.closures.modules.discovery import local_modules
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling

MOST_KEPT = 256

_stand_alone: dict[Hashable, Closure] = {}  # a loop declares the same functions again and again


def capture(obj: object, role: str) -> Closure:
    """Fix `obj` and all that it refers to. `role`, such as "the mapper", is for errors."""
    forget_abandoned()
    if (key := stand_alone_key(obj)) is None:
        return _capture(obj, role)
    if (closure := _stand_alone.get(key)) is None:
        closure = _capture(obj, role)
        if len(_stand_alone) >= MOST_KEPT:
            _stand_alone.clear()
        if not closure.setup:
            _stand_alone[key] = closure
    return closure


def _capture(obj: object, role: str) -> Closure:
    options = PickleOptions(role, {})
    own = options._replace(private=obj if is_task_class(obj) else None)
    pickled = dump(obj, own)
    setup, references = _setup(pickled.modules, pickled.classes, options)
    # After `from helpers import MISSING`, the module's functions must see that same object.
    if not references.keys().isdisjoint(pickled.objects):
        pickled = dump(obj, own._replace(references=references))
    main = Blob.of(pickled.data)
    stateful = any(
        isinstance(item := open_setup(blob.data), Definition) and item.stateful
        for blob in setup
        if blob.data.startswith(CLASS_MARK)
    )
    return Closure(main.id, stateful, blobs=(main, *pickled.large.values()), setup=setup)


def definitions(tokens: Iterable[str]) -> tuple[Blob, ...]:
    """The setup blobs that another process needs to load records with these tokens."""
    tokens = sorted(tokens)
    names = [token.removeprefix(MODULE_TOKEN) for token in tokens if token.startswith(MODULE_TOKEN)]
    wanted = {t: pickling.class_of(t) for t in tokens if not t.startswith(MODULE_TOKEN)}
    return _setup(names, wanted, PickleOptions("the class of these records", {}))[0]


def _setup(
    modules: Iterable[str], wanted: Mapping[str, type], options: PickleOptions
) -> tuple[tuple[Blob, ...], References]:
    """The blobs, and what local modules hold. A class or module may lead to others."""
    names, blobs = set(modules), dict[str, Blob]()
    while True:
        for token, cls in wanted.items():
            pickled = dump(cls, options)
            blobs[token] = setup_blob(Definition(token, pickled.stateful, pickled.data))
            blobs |= pickled.large
            names |= pickled.modules
        if not (local := local_modules(names)):
            return tuple(blobs.values()), {}
        from nbmapreduce.closures.capturing.module_state import states_of

        states = states_of(local, options)
        wanted = {token: cls for token, cls in states.classes.items() if token not in blobs}
        if not wanted:
            return tuple(dict.fromkeys([*blobs.values(), *states.blobs])), states.references
