"""Single characters, as their numbers in an alphabet. An op on them runs once for each letter."""

from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Indexes, Taken, Texts, Vector, where
from nbmapreduce.records.codec import to_numpy

ASCII = Texts.of(np.arange(129), np.arange(128, dtype=np.uint8))
_WIDE_TEXTS: "WeakKeyDictionary[Texts, Letters]" = WeakKeyDictionary()


class Letters(Taken):
    """Rows of an alphabet, or of what some op made of each of its letters."""

    base: Texts

    def take(self, rows: Indexes) -> "Letters":
        return Letters(self.base, self.rows.take(rows))

    def resolve(self) -> Vector:
        offsets, data = self.base.bytes
        if self.copy is None and (self.base is ASCII or (np.diff(offsets) == 1).all()):
            self.copy = Texts.of(np.arange(self.size + 1, dtype=np.int32), data.take(self.rows))
        return super().resolve()

    def arrow(self) -> pa.Array | None:
        return self.resolve().arrow()


def letters_of(texts: Texts) -> Letters:
    """The characters of all the rows, one after another."""
    data = texts.bytes[1]
    if texts.is_ascii:
        return Letters(ASCII, data)
    if texts not in _WIDE_TEXTS:
        places = texts.characters[0]
        codes = data.take(places[:-1]).astype(np.int32)
        wide = where(codes >= ASCII.size)
        others = Spans(texts, places[wide], places[wide + 1]).arrow().dictionary_encode()
        codes[wide] = ASCII.size + to_numpy(others.indices)
        alphabet = Texts(pa.concat_arrays([ASCII.array, others.dictionary]))
        _WIDE_TEXTS[texts] = Letters(alphabet, codes)
    return Letters(_WIDE_TEXTS[texts].base, _WIDE_TEXTS[texts].rows)
