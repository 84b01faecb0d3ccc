"""Fixing a function, a value or the classes of some records, with all that they refer to."""

from collections.abc import Iterable

from nbmapreduce.closures import classes
from nbmapreduce.closures.closure import (
    MODULE_TOKEN,
    Closure,
    Definition,
    is_task_class,
    open_setup,
    setup_blob,
)
from nbmapreduce.closures.modules import local_modules
from nbmapreduce.closures.pickler import Manner, dump
from nbmapreduce.core.stages import Blob
from nbmapreduce.records import pickling


def capture(obj: object, role: str) -> Closure:
    """Fix `obj` and all that it refers to. `role`, such as "the mapper", is for errors."""
    manner = Manner(role, {})
    pickled = dump(obj, manner._replace(private=obj if is_task_class(obj) else None))
    setup = _setup(pickled.modules, pickled.classes.values(), manner)
    main = Blob.of(pickled.data)
    stateful = any(
        isinstance(item := open_setup(blob.data), Definition) and item.stateful for blob in setup
    )
    return Closure(main.id, stateful, blobs=(main, *pickled.large.values()), setup=setup)


def definitions(tokens: Iterable[str]) -> tuple[Blob, ...]:
    """The setup blobs that another process needs to load records with these tokens."""
    tokens = sorted(tokens)
    names = [token.removeprefix(MODULE_TOKEN) for token in tokens if token.startswith(MODULE_TOKEN)]
    wanted = [pickling.class_of(token) for token in tokens if not token.startswith(MODULE_TOKEN)]
    return _setup(names, wanted, Manner("the class of these records", {}))


def _setup(modules: Iterable[str], wanted: Iterable[type], manner: Manner) -> tuple[Blob, ...]:
    """Each class's definition is self-contained, but for modules and large values."""
    names, blobs = set(modules), []
    for cls in wanted:
        token, pickled = classes.token_of(cls), dump(cls, manner)
        names |= pickled.modules
        blobs += pickled.large.values()
        blobs.append(setup_blob(Definition(token, pickled.stateful, pickled.data)))
    return tuple(dict.fromkeys([*map(setup_blob, local_modules(names)), *blobs]))
