"""A version that only adds chunks lists only those, and `extends` the version before it.

Otherwise each append would write the whole list again, and a tag's size would grow with the square
of its appends. Outside this file and the survey, a manifest is whole: it lists all of its chunks.
"""

from collections import deque
from collections.abc import Callable
from itertools import chain

from msgspec import UNSET
from msgspec.structs import replace

from nbmapreduce.storage.manifest import Manifest

EXTEND_FROM = 16  # chunks. A shorter list costs less to repeat than another file costs to read

# So that a run of appends does not read the chain again each time. A version never changes.
_recent: deque[Manifest] = deque(maxlen=16)


def shortened(manifest: Manifest, base: Manifest) -> Manifest:
    """How to store the version that follows `base`."""
    shared = len(base.chunks)
    if shared < EXTEND_FROM or manifest.chunks[:shared] != base.chunks:
        return manifest
    return replace(manifest, extends=base.id, chunks=manifest.chunks[shared:])


def remember(manifest: Manifest) -> None:
    if len(manifest.chunks) >= EXTEND_FROM:
        _recent.append(manifest)


def whole(stored: Manifest, base_of: Callable[[Manifest], Manifest]) -> Manifest:
    """With the chunks of all the versions that it extends. `base_of` reads the one before."""
    if not stored.extends:
        return stored
    known = {manifest.id: manifest for manifest in _recent.copy()}
    links = [known.get(stored.id, stored)]
    while extends := links[-1].extends:
        links.append(known.get(extends) or base_of(links[-1]))
    chunks = tuple(chain.from_iterable(link.chunks for link in reversed(links)))
    manifest = replace(stored, extends=UNSET, chunks=chunks)
    if stored.id not in known:
        remember(manifest)
    return manifest
