"""The notebook classes and local modules that pickled records need, and the chunk that has them."""

import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from nbmapreduce import closures
from nbmapreduce.closures.loading.closure import MODULE_TOKEN, shipped_tokens
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import codec, pickling
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.chunks.arrow_file import from_file, to_file
from nbmapreduce.storage.chunks.replicas import read_sound
from nbmapreduce.storage.manifest import Manifest

PYTHON = sys.implementation.cache_tag


def note_needs(array: pa.Array, tokens: set[str]) -> None:
    """Add to `tokens` the job's classes and modules that the array's pickles name.

    A pickle spells out what it names, so a search of its bytes spares unpickling every record.
    """
    for pickles in filter(len, _pickles_within(array)):
        _, offset_bytes, data = pickles.buffers()
        offsets = np.frombuffer(offset_bytes, np.int64, len(pickles) + 1, 8 * pickles.offset)
        is_exact = False
        for token in shipped_tokens() - tokens:
            is_module = token.startswith(MODULE_TOKEN)
            word = token.removeprefix(MODULE_TOKEN).rpartition(".")[2] if is_module else token
            found = re.compile(re.escape(word.encode())).search(data, offsets[0], offsets[-1])
            if found and not is_module:
                tokens.add(token)
            elif found and not is_exact:
                # Unlike a class's token, a module's name may be any word in the data.
                row = int(np.searchsorted(offsets, found.start(), "right")) - 1
                _note_exactly(pickles.slice(row, 1), tokens)
                if is_exact := token not in tokens:
                    _note_exactly(pickles, tokens)


def _note_exactly(pickles: pa.Array, tokens: set[str]) -> None:
    pickling.dumps(list(map(pickling.loads, pickles.to_pylist())), tokens)


def _pickles_within(array: pa.Array) -> Iterator[pa.Array]:
    if codec.is_pickled(array.type):
        yield array.flatten()[0].drop_null() if array.null_count else array.field(0)
    elif codec.has_pickles(array.type):
        for part in [array.flatten()] if codec.is_list(array.type) else array.flatten():
            yield from _pickles_within(part)


def definitions_file(setup: Sequence[Blob]) -> memoryview:
    blobs = pa.array([blob.data for blob in setup], pa.large_binary())
    return to_file([pa.record_batch([blobs], names=["definition"])])


def read_definitions(storage: Storage, manifest: Manifest) -> tuple[tuple[Blob, ...], str | None]:
    """Setup blobs that this Python can run, and a warning if some class is left without one."""
    by_python: dict[str, list[Blob]] = {}
    for definitions in manifest.definitions:
        for batch in from_file(read_sound(storage, definitions.chunk, manifest.tag)):
            blobs = map(Blob.of, batch.column(0).to_pylist())
            by_python.setdefault(definitions.python, []).extend(blobs)
    own = by_python.pop(PYTHON, [])
    if not by_python:
        return tuple(dict.fromkeys(own)), None
    replaced, problems = closures.for_this_python(sum(by_python.values(), []))
    warning = (
        f"The tag {manifest.tag!r} was saved by {' and '.join(by_python)}, and this is {PYTHON}, "
        "so its instances take this notebook's classes of the same names. But "
        f"{'; '.join(problems)}. To load those, first run the cells that defined the classes."
    )
    return tuple(dict.fromkeys([*replaced, *own])), warning if problems else None
