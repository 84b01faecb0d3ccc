"""A captured function or value, and the setup blobs that its records may need."""

import dataclasses
import enum
import functools
import pickle
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeGuard

from nbmapreduce.closures import classes, lookups, rebuild
from nbmapreduce.closures.modules import importer
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.closures.rebuild import Fetch
from nbmapreduce.closures.scope import classes_lock, current_scope
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling

# A setup blob's first byte says what it is. The third kind, a large value, is only referred to.
MODULE_MARK, CLASS_MARK = b"M", b"C"
MODULE_TOKEN = "module "


class Definition(NamedTuple):
    token: str
    stateful: bool
    data: bytes


@dataclasses.dataclass(frozen=True)
class Closure:
    """An object as it was at its capture. Pickling this leaves the blobs behind."""

    id: str  # of the blob that holds the object
    stateful: bool = False  # some class in it depends on variables
    blobs: tuple[Blob, ...] = dataclasses.field(default=(), repr=False, compare=False)
    setup: tuple[Blob, ...] = dataclasses.field(default=(), repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Closure, (self.id, self.stateful)

    def load(self, fetch: Fetch) -> Any:
        """A fresh copy, once `setup` is installed. A job's tasks share the values over 1 MB."""
        with classes_lock(self.stateful):
            return rebuild.load(fetch(self.id), fetch, self.stateful).value


def is_task_class(obj: object) -> TypeGuard[type]:
    """A class whose instances are callable."""
    return (
        isinstance(obj, type)
        and not issubclass(obj, type | enum.Enum)
        and any("__call__" in vars(base) for base in obj.__mro__)
    )


def setup_blob(item: ShippedModule | Definition) -> Blob:
    mark = CLASS_MARK if isinstance(item, Definition) else MODULE_MARK
    return Blob.of(mark + pickle.dumps(tuple(item), pickling.PROTOCOL))


def open_setup(data: bytes) -> ShippedModule | Definition | None:
    kind = {MODULE_MARK: ShippedModule, CLASS_MARK: Definition}.get(bytes(data[:1]))
    item: ShippedModule | Definition | None = kind(*pickle.loads(data[1:])) if kind else None
    return item


def shipped_tokens() -> set[str]:
    """Of the classes and modules that the running task's job has installed."""
    scope = current_scope.get()
    items = filter(None, list(scope.job.setup.values())) if scope else ()
    return {i.token if isinstance(i, Definition) else MODULE_TOKEN + i.name for i in items}


_applied: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def install(blob_ids: Iterable[str], fetch: Fetch) -> None:
    """Make setup blobs take effect in this process. Of two versions, the later one holds."""
    scope = current_scope.get()
    known = scope.job.setup if scope else {}
    modules, defined, blob_ids = {}, {}, tuple(blob_ids)
    for blob_id in blob_ids:
        if blob_id not in known:
            known[blob_id] = open_setup(fetch(blob_id))
        if isinstance(item := known[blob_id], ShippedModule):
            modules[item.name] = item
        elif item:
            defined[item.token] = blob_id, item
    if scope and not scope.in_notebook:
        lookups.guard_main()
    if scope:
        scope.setup, scope.install_again = blob_ids, functools.partial(install, blob_ids, fetch)
    if scope and modules:
        from nbmapreduce.closures.loading.module_loading import activate

        scope.setup = blob_ids, activate(modules, fetch, scope)
    elif modules:
        importer.offer(list(modules.values()), in_notebook=True)
    for blob_id, definition in defined.values():
        # The notebook's own class may have been given other methods since.
        stateful = definition.stateful or bool(scope and scope.in_notebook)
        with classes_lock(stateful):
            cls = pickling.classes.get(definition.token)
            # Its methods may hold on to a module that has been imported again since.
            fresh_state = scope is not None and (stateful or bool(modules))
            current = cls and (cls not in classes.rebuilt or _applied.get(cls) == blob_id)
            if cls is None or fresh_state or not current:
                load = functools.partial(rebuild.load, definition.data, fetch, stateful)
                cls = (scope.kept(blob_id, load) if scope else load()).value
                _applied[cls] = blob_id
                # The class has another token of its own if it replaces one from another Python.
                pickling.classes[definition.token] = cls
            classes.keep(cls)
