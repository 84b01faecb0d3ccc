"""Fixing a function, a value or the classes of some records, with all that they refer to."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from nbmapreduce.closures.variables import StateCapture


def capture(obj: object, role: str) -> Closure:
    """Fix `obj` and all that it refers to. `role`, such as "the mapper", is for errors."""
    manner = Manner(role, {})
    own = manner._replace(private=obj if is_task_class(obj) else None)
    pickled = dump(obj, own)
    setup, states = _setup(pickled.modules, pickled.classes, manner)
    # After `from helpers import MISSING`, the module's functions must see that same object.
    if states and not states.references.keys().isdisjoint(pickled.objects):
        pickled = dump(obj, own._replace(references=states.references))
    main = Blob.of(pickled.data)
    stateful = any(
        isinstance(item := open_setup(blob.data), Definition) and item.stateful for blob in setup
    )
    return Closure(main.id, stateful, blobs=(main, *pickled.large.values()), setup=setup)


def definitions(tokens: Iterable[str]) -> tuple[Blob, ...]:
    """The setup blobs that another process needs to load records with these tokens."""
    tokens = sorted(tokens)
    names = [token.removeprefix(MODULE_TOKEN) for token in tokens if token.startswith(MODULE_TOKEN)]
    wanted = {t: pickling.class_of(t) for t in tokens if not t.startswith(MODULE_TOKEN)}
    return _setup(names, wanted, Manner("the class of these records", {}))[0]


def _setup(
    modules: Iterable[str], wanted: Mapping[str, type], manner: Manner
) -> tuple[tuple[Blob, ...], "StateCapture | None"]:
    """The blobs, and the capture of local modules. A class or module may lead to others."""
    names, wanted = set(modules), dict(wanted)
    blobs: dict[str, Blob] = {}
    shipped: set[str] = set()
    states = None
    while names or wanted:
        pickles = []
        for token, cls in wanted.items():
            pickles.append(pickled := dump(cls, manner))
            blobs[token] = setup_blob(Definition(token, pickled.stateful, pickled.data))
        wanted = {}
        for module in local_modules(names, known=shipped):
            from nbmapreduce.closures.variables import StateCapture

            states = states or StateCapture(manner)
            state, pickled = states.of(module)
            pickles.append(pickled)
            shipped.add(module.name)
            blobs[MODULE_TOKEN + module.name] = setup_blob(module._replace(state=state._asdict()))
            wanted |= {token: cls for token, cls in pickled.classes.items() if token not in blobs}
        names = {name for pickled in pickles for name in pickled.modules}
        blobs |= {blob.id: blob for pickled in pickles for blob in pickled.large.values()}
    return tuple(blobs.values()), states
