"""What `mr.store()` and the command line do to a store, apart from reading and writing records."""

import dataclasses
import datetime
from typing import Any

from msgspec.structs import replace

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Kind, Manifest, check_tag
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.status import Repair, StoreStatus
from nbmapreduce.storage.tags.attributes import Attributes
from nbmapreduce.storage.tags.catalog import Catalog, check_version
from nbmapreduce.storage.upkeep.repair import collect_garbage, heal
from nbmapreduce.storage.upkeep.report import status_of
from nbmapreduce.storage.upkeep.survey import take_survey

DRAIN_PASSES = 3  # a save that began before the drain may add a copy behind the first pass


@dataclasses.dataclass(frozen=True)
class TagInfo:
    """One version of a tag. The counts are its own, without those of its links."""

    tag: str
    version: int
    kind: Kind
    records: int  # keys, for an index
    size: int  # bytes of one copy
    chunks: list[str]
    links: list[str]
    attrs: dict[str, Any]
    saved: datetime.datetime

    @classmethod
    def of(cls, manifest: Manifest) -> "TagInfo":
        return cls(
            manifest.tag,
            manifest.version,
            manifest.kind,
            manifest.records,
            manifest.size,
            [chunk.handle for chunk in manifest.chunks],
            list(manifest.links),
            dict(manifest.attrs),
            datetime.datetime.fromtimestamp(manifest.created / 1000, datetime.UTC),
        )

    def __repr__(self) -> str:
        counted = "keys" if self.kind == "index" else "records"
        return (
            f"TagInfo(tag={self.tag!r}, version={self.version}, {counted}={self.records}, "
            f"size={self.size}, chunks={len(self.chunks)}, links={self.links}, attrs={self.attrs})"
        )


class Admin:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def _catalog(self) -> Catalog:
        return Catalog(ReachableVolumes(self._storage))

    def ls(self, prefix: str = "") -> list[str]:
        """The names of the tags that start with `prefix`, sorted."""
        return [info.tag for info in self.infos(prefix)]

    def infos(self, prefix: str = "") -> list[TagInfo]:
        """`info` of each tag that starts with `prefix`."""
        if not isinstance(prefix, str):
            raise UsageError(f"A prefix is text, such as 'books:', not {brief(prefix)}.")
        return [TagInfo.of(m) for m in self._catalog().latest() if m.tag.startswith(prefix)]

    def info(self, tag: str, version: int | None = None) -> TagInfo:
        check_version(version)
        return TagInfo.of(self._catalog().get(tag, version))

    def versions(self, tag: str) -> list[int]:
        """The versions that `mr.load(tag, version)` can read, oldest first."""
        return list(self._catalog().existing(tag).versions)

    def link(self, parent: str, child: str) -> None:
        """Have `mr.load(parent)` give the child's records too. A missing parent is made, empty."""

        def add(base: Manifest) -> Manifest:
            if base.kind == "checkpoint":
                raise UsageError(f"{parent!r} is a checkpoint. Choose another tag.")
            if base.kind == "index":
                raise UsageError(f"{parent!r} is an index, and an index cannot have links.")
            return base if child in base.links else replace(base, links=(*base.links, child))

        check_tag(parent)
        catalog = self._catalog()
        catalog.existing(child)
        catalog.change(parent, add)

    def unlink(self, parent: str, child: str) -> None:
        catalog = self._catalog()
        if child not in catalog.get(parent).links:
            raise StoreError(f"The tag {parent!r} has no link to {child!r}.")
        catalog.change(
            parent, lambda base: replace(base, links=tuple(t for t in base.links if t != child))
        )

    def attrs(self, tag: str) -> Attributes:
        """The tag's attributes. Each change is saved at once, as a new version."""
        self._catalog().existing(tag)
        return Attributes(self._catalog, tag)

    def delete(self, tag: str) -> None:
        """Delete every version of a tag. The tags that it links to stay."""
        self._catalog().delete(tag)
        self._collect()

    def prune(self, keep: int = 1) -> int:
        """Drop all but each tag's last `keep` versions, and return how many went.

        At least one stays. To remove a tag, use `delete`.
        """
        keep = whole_number(keep, "keep", 1)
        catalog = self._catalog()
        dropped = sum(catalog.prune(manifest.tag, keep) for manifest in catalog.latest())
        self._collect()
        return dropped

    def _collect(self) -> None:
        collect_garbage(take_survey(self._storage))
        self._storage.changed()

    def _fsck(self, repair: bool) -> StoreStatus:
        survey = take_survey(self._storage)
        for handle in survey.chunks:
            for volume in survey.sound(handle):
                survey.verify(handle, volume)
        found = status_of(survey)
        repairs: list[Repair] = []
        if repair:
            heal(survey, repairs.append)
            collect_garbage(survey, repairs.append)
        self._storage.changed()
        return replace(found, repairs=repairs)

    def drain(self, worker: Any) -> None:
        """Move every copy off a worker, so that it can be stopped without losing a replica.

        For a worker that is gone for good, this stops garbage collection from waiting for it.
        """
        name = getattr(worker, "name", worker)
        if not isinstance(name, str):
            raise UsageError(f"drain takes a worker or its name, not {brief(worker)}.")
        self._storage.set_draining(name, True)
        try:
            self._empty(name)
        except BaseException:
            self._storage.set_draining(name, False)
            raise
        finally:
            self._storage.changed()

    def _empty(self, worker: str) -> None:
        for attempt in range(DRAIN_PASSES + 1):
            survey = take_survey(self._storage)
            held = [
                chunk
                for handle, chunk in survey.chunks.items()
                if any(volume.info.worker == worker for volume in survey.copies.get(handle, ()))
            ]
            # A copy that another cluster needs stays where it is, and does not hold up the drain.
            writable = set(survey.reach.writable)
            stuck = [
                c for c in held if len(writable.intersection(survey.sound(c.handle))) < c.replicas
            ]
            others = len(writable)
            needed = max((chunk.replicas for chunk in stuck), default=1)
            if others < needed:
                raise StoreError(
                    f"{worker} cannot be drained: its chunks need {needed} volumes, and the other "
                    f"workers have {others}. Add a worker first."
                )
            heal(survey)
            if not stuck:
                return
            if attempt == DRAIN_PASSES:
                raise StoreError(
                    f"{worker} cannot be drained: the chunk {stuck[0].handle} could not be copied "
                    "elsewhere. mr.store().fsck() says what is wrong."
                )
