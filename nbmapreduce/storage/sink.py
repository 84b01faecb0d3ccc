"""`save`: tasks write chunks under a lease, and the notebook publishes one manifest."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, methodcaller
from typing import Any, ClassVar

import pyarrow as pa
from msgspec.structs import replace

from nbmapreduce.closures import setup_to_store
from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import MapReduceError, UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.records import codec
from nbmapreduce.records.batch import MAX_ROWS, Batch, concat
from nbmapreduce.records.coalescing import runs
from nbmapreduce.records.ports import JobServices
from nbmapreduce.storage.access import TaskAccess, require_shared
from nbmapreduce.storage.admin import TagInfo
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.chunks.arrow_file import to_file
from nbmapreduce.storage.chunks.definitions import PYTHON, definitions_file, note_needs
from nbmapreduce.storage.chunks.replicas import complete_copies, write_copies
from nbmapreduce.storage.manifest import Chunk, Definitions, Kind, Manifest, check_tag
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.catalog import Catalog
from nbmapreduce.storage.tags.leases import Lease, new_handle, new_prefix
from nbmapreduce.storage.upkeep.repair import collect_garbage
from nbmapreduce.storage.upkeep.survey import take_survey
from nbmapreduce.storage.volumes.volume import checksum

CHUNK_BYTES = 32 * MB  # a chunk is held in memory twice while it is written
STORED_BATCH = 8 * MB  # a reader can cut a batch for nothing, but must copy to join two
SMALL_BATCH = 256 * KB  # smaller ones are merged, lest each change of type start a tiny file


@dataclasses.dataclass(frozen=True)
class ChunkContents:
    batches: list[pa.RecordBatch]
    buckets: tuple[int, ...] = ()  # of an index


@dataclasses.dataclass
class Receipt:
    """What one task wrote."""

    chunks: list[Chunk] = dataclasses.field(default_factory=list)
    tokens: set[str] = dataclasses.field(default_factory=set)  # its records' classes and modules


class TagSink:
    kind: ClassVar[Kind] = "records"
    local_folder = None

    def __init__(self, tag: str, append: bool = False) -> None:
        if not isinstance(append, bool):
            raise UsageError(f"append is True or False, not {append!r}.")
        self.tag, self._append = check_tag(tag), append
        self._prefix = new_prefix()

    @property
    def label(self) -> str:
        return f"save({self.tag!r})"

    def __getstate__(self) -> dict[str, Any]:
        for_tasks = ("tag", "_prefix", "_access", "_replicas")
        return {name: vars(self)[name] for name in for_tasks}

    def begin(self, driver: JobServices, setup: Sequence[Blob]) -> None:
        self._storage: Storage = driver.executor.storage()
        self._access, self._replicas = TaskAccess.to(self._storage), self._storage.replicas
        self._setup = tuple(setup)
        require_shared(self._storage, driver.executor)
        reach = ReachableVolumes(self._storage)
        self._links: tuple[str, ...] = ()
        if existing := Catalog(reach).find(self.tag):
            self._links = existing.links
            self._check_base(existing)
        self._lease = Lease(reach, [self._prefix])
        driver.defer(self._lease.release)

    def _check_base(self, base: Manifest) -> None:
        if base.kind == "checkpoint" and self.kind != "checkpoint":
            raise UsageError(f"{self.tag!r} is a checkpoint. Choose another tag.")
        if self._append and base.kind == "index":
            raise UsageError(
                f"{self.tag!r} is an index, which cannot be appended to. Build it again with "
                "save_index."
            )

    def write(self, partition: int, attempt_id: str, batches: Iterable[Batch]) -> Receipt:
        context = running_task.get()
        limit = min(CHUNK_BYTES, context.host.memory // 4) if context else CHUNK_BYTES
        receipt = Receipt()
        for number, contents in enumerate(self._cut(batches, limit, receipt.tokens)):
            records = sum(batch.num_rows for batch in contents.batches)
            reach = ReachableVolumes(self._access.storage())
            data = to_file(contents.batches)
            chunk = self._put(reach, data, records, partition + number)
            receipt.chunks.append(replace(chunk, partition=partition, buckets=contents.buckets))
            del data
            contents.batches.clear()
        return receipt

    def _cut(
        self, batches: Iterable[Batch], limit: int, tokens: set[str]
    ) -> Iterator[ChunkContents]:
        """An Arrow file has one schema and one set of dictionaries, so a change starts a chunk."""
        small = runs(filter(len, batches), methodcaller("memory"), SMALL_BATCH)
        stored = (_stored(piece, tokens) for run in small for piece in concat(run).pieces())
        return map(_contents, runs(stored, attrgetter("nbytes"), limit, _can_share))

    def _put(self, reach: ReachableVolumes, data: memoryview, records: int, turn: int) -> Chunk:
        chunk = Chunk(new_handle(self._prefix), len(data), checksum(data), self._replicas, records)
        write_copies(reach, chunk, data, int(self._prefix, 16) + turn)
        return chunk

    def commit(self, driver: JobServices, receipts: Sequence[Receipt]) -> TagInfo:
        reach = ReachableVolumes(self._storage)
        chunks = tuple(chunk for receipt in receipts for chunk in receipt.chunks)
        definitions: tuple[Definitions, ...] = ()
        # The rest of the job's setup may hold secrets, such as a helper's API key.
        tokens = {token for receipt in receipts for token in receipt.tokens}
        if tokens and (needed := setup_to_store(self._setup, tokens)):
            data = definitions_file(needed)
            definitions = (Definitions(self._put(reach, data, len(needed), 0), PYTHON),)
        new = Manifest(self.tag, kind=self.kind, chunks=chunks, definitions=definitions)
        copies = complete_copies(reach, new.all_chunks)
        manifest = Catalog(reach).change(self.tag, lambda base: self._next(base, new))
        self._lease.release()
        if self._links and not manifest.links:
            driver.notice(
                f"{self.tag!r} now holds just these records, and no longer links to "
                f"{brief(list(self._links))}. Those tags stay; mr.store().link links them again."
            )
        if copies < self._replicas:
            driver.notice(
                f"{self.tag!r} is saved with {copies} of its {self._replicas} copies, for want of "
                f"volumes. The rest are made when there are more. {reach.why_offline()}".rstrip()
            )
        return TagInfo.of(manifest)

    def _next(self, base: Manifest, new: Manifest) -> Manifest:
        if new.chunks and new.chunks[0] in base.chunks:
            return base  # an earlier try was built upon before it seemed to fail
        self._check_base(base)
        if not self._append:
            # Links go, since the new records may have been made from the linked ones.
            return replace(new, generation=base.generation, attrs=base.attrs)
        known = {definitions.chunk.checksum for definitions in base.definitions}
        more = tuple(d for d in new.definitions if d.chunk.checksum not in known)
        return replace(
            base, id="", chunks=base.chunks + new.chunks, definitions=base.definitions + more
        )

    def abort(self) -> None:
        if "_lease" in vars(self):
            self._lease.release()
            with contextlib.suppress(MapReduceError):
                collect_garbage(take_survey(self._storage))


def _stored(batch: Batch, tokens: set[str]) -> pa.RecordBatch:
    array = batch.array_to_store(tokens)
    note_needs(array, tokens)  # pickles made earlier come without their tokens
    return pa.record_batch([array], names=["record"])


def _can_share(first: pa.RecordBatch, later: pa.RecordBatch) -> bool:
    kinds = codec.types_within(first.schema.types[0])
    return first.schema == later.schema and not any(map(pa.types.is_dictionary, kinds))


def _contents(batches: list[pa.RecordBatch]) -> ChunkContents:
    pickled = codec.has_pickles(batches[0].schema.types[0])
    return ChunkContents(batches if pickled else list(_joined(batches)))


def _joined(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Neighbours as one batch. Each leaves the list as it is copied, so that its memory is free."""

    def share(batch: pa.RecordBatch) -> float:
        return float(max(batch.nbytes / STORED_BATCH, batch.num_rows / MAX_ROWS))

    for run in runs((batches.pop(0) for _ in range(len(batches))), share, 1):
        yield pa.concat_batches(run) if len(run) > 1 else run[0]
