"""`load`: the notebook picks the versions and leases their chunks, and tasks read them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from nbmapreduce.closures import with_running_modules
from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.core.sizes import MB
from nbmapreduce.records.batch import Batch, Origin
from nbmapreduce.records.ports import JobServices, Reading, Split
from nbmapreduce.storage.access import TaskAccess, require_shared
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.chunks.contents import batches_in
from nbmapreduce.storage.chunks.definitions import read_definitions
from nbmapreduce.storage.chunks.replicas import read_sound
from nbmapreduce.storage.manifest import Chunk, Kind, Manifest, check_tag
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.catalog import MAX_REREADS, Catalog, check_version
from nbmapreduce.storage.tags.leases import Lease

SPLIT_BYTES = 32 * MB  # small chunks of one saved partition share a task


@dataclasses.dataclass(frozen=True)
class _InTag(Origin):
    first: int

    def locate(self, row: int) -> str:
        return f"{self.path}, record {self.first + row + 1}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagSplit(Split):
    access: TaskAccess
    tag: str
    kind: Kind
    stored: tuple[Chunk, ...]
    first: int  # how many of the tag's records come before it

    def identity(self) -> object:
        return self.kind, [chunk.checksum for chunk in self.stored]

    def read(self, reading: Reading) -> Iterator[Batch]:
        position = self.first
        for chunk in self.stored:
            data = read_sound(self.access.storage(), chunk, self.tag)
            for batch in batches_in(self.kind, data, reading.whole):
                reading.advance(chunk.size * len(batch) // chunk.records)
                yield batch.at(_InTag(f"tag:{self.tag}", position))
                position += len(batch)


@dataclasses.dataclass(frozen=True)
class TagSource:
    tag: str
    version: int | None = None
    keyed_by_path = False

    def __post_init__(self) -> None:
        check_tag(self.tag)
        check_version(self.version)

    @property
    def label(self) -> str:
        return f"load({self.tag!r}{f', version={self.version}' if self.version else ''})"

    def splits(self, driver: JobServices) -> Sequence[Split]:
        storage: Storage = driver.executor.storage()
        manifests = self._lease_versions(storage, driver)
        require_shared(storage, driver.executor)
        storage.before_reading(manifests)
        splits: list[Split] = []
        for manifest in manifests:
            if manifest.kind == "checkpoint":
                raise UsageError(
                    f"{manifest.tag!r} is a checkpoint, which may be unfinished or out of date. "
                    "Declare its dataset again to read it, and save() that to load it by name."
                )
            setup, warning = read_definitions(storage, manifest)
            if warning:
                driver.notice(warning)
            splits += _splits(storage, manifest, with_running_modules(setup))
        return splits

    def _lease_versions(self, storage: Storage, driver: JobServices) -> list[Manifest]:
        for _ in range(MAX_REREADS):
            catalog = Catalog(ReachableVolumes(storage))
            manifests, dangling = catalog.with_links(self.tag, self.version)
            handles = [chunk.handle for manifest in manifests for chunk in manifest.all_chunks]
            with contextlib.suppress(StoreError):  # a read-only store takes no lease
                driver.defer(Lease(ReachableVolumes(storage), handles).release)
            if all(map(catalog.is_kept, manifests)):
                for name in dangling:
                    driver.notice(
                        f"{self.tag!r} links to {name!r}, which was deleted, so it adds no records."
                    )
                return manifests
        raise StoreError(f"The tag {self.tag!r} kept being pruned while it was opened. Try again.")


def _splits(storage: Storage, manifest: Manifest, setup: tuple[Blob, ...]) -> Iterator[TagSplit]:
    first = 0
    for number, run in enumerate(_runs(manifest.chunks)):
        yield TagSplit(
            label=f"tag:{manifest.tag}, version {manifest.version}, part {number}",
            size=sum(chunk.size for chunk in run),
            setup=setup,
            chunks=tuple(chunk.handle for chunk in run),
            access=TaskAccess.to(storage),
            tag=manifest.tag,
            kind=manifest.kind,
            stored=tuple(run),
            first=first,
        )
        first += sum(chunk.records for chunk in run)


def _runs(chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """At least one run, so that an empty tag is an empty partition."""
    run: list[Chunk] = []
    size = 0
    for chunk in chunks:
        if run and (chunk.partition != run[-1].partition or size + chunk.size > SPLIT_BYTES):
            yield run
            run, size = [], 0
        run.append(chunk)
        size += chunk.size
    yield run
