"""`save_index`: pairs are shuffled by hash bucket, and runs of whole buckets become chunks.

The manifest lists each chunk's buckets, so the format does not depend on how a shuffle partitions.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, is_pair
from nbmapreduce.records.hashing import hash_keys
from nbmapreduce.storage.chunks.hash_table import BUCKET_MASK, build_table
from nbmapreduce.storage.sink import ChunkContents, TagSink


def key_by_bucket(batches: Iterator[Batch]) -> Iterator[Batch]:
    """`(key, value)` becomes `(bucket, (key, value))`."""
    for batch in batches:
        pairs = Pairs.of(batch)
        if pairs is None:
            raise _not_a_pair(batch)
        if len(pairs):
            pairs = pairs.columnar()
            buckets = (hash_keys(pairs.keys) & BUCKET_MASK).astype(np.int64)
            yield Pairs(Column(pa.array(buckets)), pairs).at(batch.origin)


def _not_a_pair(batch: Batch) -> UsageError:
    row, record = next(found for found in enumerate(batch.rows()) if not is_pair(found[1]))
    where = f" at {batch.origin.locate(row)}" if batch.origin else ""
    return UsageError(
        f"save_index needs (key, value) pairs, but met {brief(record)}{where}. "
        "Make pairs first, with key_by or map."
    )


class IndexSink(TagSink):
    kind = "index"

    @property
    def label(self) -> str:
        return f"save_index({self.tag!r})"

    def _cut(
        self, batches: Iterable[Batch], limit: int, tokens: set[str]
    ) -> Iterator[ChunkContents]:
        buckets: list[int] = []
        pairs: list[Any] = []
        size = 0
        for batch in batches:
            for bucket, members in batch.rows():
                members = list(members)
                buckets.append(bucket)
                pairs += members
                size += Rows(members).memory()
                if size >= limit:
                    yield _contents(buckets, pairs, tokens)
                    buckets, pairs, size = [], [], 0
        if pairs:
            yield _contents(buckets, pairs, tokens)


def _contents(buckets: list[int], pairs: list[Any], tokens: set[str]) -> ChunkContents:
    table = build_table([key for key, _ in pairs], [value for _, value in pairs], tokens)
    return ChunkContents([table], tuple(sorted(buckets)))
