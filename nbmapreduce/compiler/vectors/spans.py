"""Pieces of text, known by where they lie. Only those that get used whole are ever copied."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.vector import MAX_TEXT, Constant, Indexes, Taken, Texts, Vector
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, TextSpans
from nbmapreduce.records.grouping import MANY

SHORT = 7
_HEAD_MASKS = np.array([(1 << 8 * min(size, SHORT)) - 1 for size in range(SHORT + 2)], np.uint64)


class Spans(Vector):
    """Row i is the bytes of `source` from `starts[i]` to `ends[i]`. They may overlap."""

    def __init__(self, source: Texts, starts: Indexes, ends: Indexes) -> None:
        self.source, self.starts, self.ends, self.size = source, starts, ends, len(starts)

    @classmethod
    def of(cls, vector: Vector) -> "Spans | None":
        """Any text that is in Arrow, at a cost that does not depend on its length."""
        if isinstance(vector, Spans):
            return vector
        if isinstance(vector, Taken) and vector.base.is_text:
            if vector.spans is None and (base := cls.of(vector.base)):
                vector.spans = base.gather(vector.rows)
            return vector.spans  # type: ignore[no-any-return]
        if isinstance(vector, Constant) and vector.kind is str:
            base = cls.of(Texts(pa.array([vector.value], pa.string())))
            return base and base.gather(np.zeros(vector.size, np.intp))
        if isinstance(texts := vector.resolve(), Texts):
            whole = cls(texts, texts.bytes[0][:-1], texts.bytes[0][1:])
            whole._texts = texts
            return whole
        return None

    @property
    def kind(self) -> type:
        return str

    @property
    def is_text(self) -> bool:
        return True

    @property
    def data(self) -> np.ndarray:
        return self.source.bytes[1]

    @cached_property
    def lengths(self) -> Indexes:
        """In bytes."""
        return np.asarray(np.subtract(self.ends, self.starts, dtype=np.int64))

    @cached_property
    def extent(self) -> tuple[Indexes, Indexes]:
        """Where each text begins in its source and how long it is, in characters."""
        if self.source.is_ascii:
            return self.starts, self.lengths
        before = self.source.characters[1]
        first = before.take(self.starts)
        return first, before.take(self.ends) - first

    @cached_property
    def heads(self) -> np.ndarray:
        """Numbers that order as the texts do: the first `SHORT` bytes, and then the length.

        Texts with different heads differ. Those with equal heads are equal, unless they are longer.
        """
        lengths = np.minimum(self.lengths, SHORT + 1)
        heads = self.source.words[self.starts]
        heads &= _HEAD_MASKS.take(lengths)
        heads.byteswap(inplace=True)
        heads |= lengths.view(np.uint64)
        return np.asarray(heads)

    @cached_property
    def _texts(self) -> Texts:
        if self.lengths.sum() > max(MAX_TEXT, len(self.data)):
            raise TooLarge
        return Texts(codec.text_of_spans(self.data, self.starts, self.ends))

    def batch(self) -> Column:
        """Many spans that cover most of their text, as its words do, leave without a copy."""
        if self.size < MANY or not len(self.data) // 2 < self.lengths.sum() <= len(self.data):
            return Column(self.arrow())
        sizes = self.lengths.astype(np.int8 if self.lengths.max() < 1 << 7 else np.int32)
        return TextSpans(self.data, self.starts.astype(np.int32), sizes)

    def objects(self) -> list[Any]:
        return self._texts.objects()

    def arrow(self) -> pa.Array:
        return self._texts.array

    def gather(self, rows: Indexes) -> "Spans":
        return Spans(self.source, self.starts.take(rows), self.ends.take(rows))

    def resolve(self) -> Vector:
        return self._texts
