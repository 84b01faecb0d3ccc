"""Choosing the setup blobs to save beside records.

A job's setup also defines its helpers, with the variables that they use. Those may be secrets, so
only what the saved records depend on is kept. A blob's name is its class's or module's token, or
a large value's id.
"""

import sys
from collections.abc import Collection, Sequence

from nbmapreduce.closures import classes
from nbmapreduce.closures.capturing.bulk import VALUE_MARK
from nbmapreduce.closures.capturing.capture import definitions
from nbmapreduce.closures.capturing.references import references
from nbmapreduce.closures.capturing.versions import merged, name_of, names_of, opened
from nbmapreduce.closures.loading.closure import MODULE_TOKEN, Definition, install, setup_blob
from nbmapreduce.closures.modules.discovery import modules_used_by
from nbmapreduce.closures.modules.importer import ShippedLoader, ShippedModule
from nbmapreduce.core.mapping import BUFFER_HEADER
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling


def _dependencies(blob: Blob) -> set[str]:
    """Read from the blob itself, which may have come from the store."""
    match opened(blob):
        case Definition(data=data):
            return references(data)
        case ShippedModule() as module:
            return {MODULE_TOKEN + name for name in modules_used_by(module)}
    if blob.data.startswith(BUFFER_HEADER):
        return set()
    return references(blob.data.removeprefix(VALUE_MARK))


def setup_to_store(setup: Sequence[Blob], found: Collection[str]) -> tuple[Blob, ...]:
    """The blobs that records with these names need. Modules go as their source alone."""
    latest = {name_of(blob): blob for blob in setup}  # the version that `install` makes hold
    needed: set[str] = set()
    new = set(found)
    while new := (new - needed) & latest.keys():
        needed |= new
        new = {other for name in new for other in _dependencies(latest[name])}
    return tuple(_without_state(blob) for name, blob in latest.items() if name in needed)


def with_running_modules(stored: Sequence[Blob]) -> tuple[Blob, ...]:
    """Stored setup, but with the modules and classes that the notebook has as it has them.

    Otherwise a loaded record's methods would answer one way in a task and another in a cell.
    """
    blobs = {blob.id: blob.data for blob in stored}
    install(blobs, blobs.__getitem__)  # which finds the classes that the notebook has defined too
    stored = list(map(_without_state, stored))
    return merged(stored, definitions(filter(_is_the_notebooks, names_of(stored))))


def _is_the_notebooks(name: str) -> bool:
    if not name.startswith(MODULE_TOKEN):
        return pickling.class_of(name) not in classes.rebuilt
    module = sys.modules.get(name.removeprefix(MODULE_TOKEN))
    return module is not None and not isinstance(module.__loader__, ShippedLoader)


def _without_state(blob: Blob) -> Blob:
    """A module with none of the notebook's values."""
    module = opened(blob)
    return setup_blob(module._replace(state={})) if isinstance(module, ShippedModule) else blob
