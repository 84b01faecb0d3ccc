"""Reading and changing tags. A change is the next manifest, created only if it is absent."""

import contextlib
import difflib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from msgspec.structs import replace

from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.storage.manifest import Manifest, check_tag, milliseconds, seal, tag_folder, unseal
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.chains import remember, shortened
from nbmapreduce.storage.tags.history import (
    DamagedManifest,
    History,
    Vanished,
    histories,
    made_whole,
    read_copies,
    read_manifest,
    read_stored,
    recent_history,
)
from nbmapreduce.storage.volumes.volume import TAGS, Volume

# Each lost race means that another writer succeeded, so only a broken volume uses these up.
MAX_RACES = 200
MAX_REREADS = 10

P = ParamSpec("P")
T = TypeVar("T")


class NoSuchTag(StoreError, LookupError):
    """A tag or version that the store does not have."""


def _rereading(function: Callable[P, T]) -> Callable[P, T]:
    """Start again if another process pruned what was about to be read."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(MAX_REREADS):
            with contextlib.suppress(Vanished):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return wrapper


class Catalog:
    """The tags on the volumes that one operation can reach."""

    def __init__(self, reach: ReachableVolumes) -> None:
        self.reach = reach

    def history(self, tag: str) -> History:
        folder = tag_folder(check_tag(tag))
        return self._checked(tag, histories(self.reach, folder).get(folder) or History())

    def _recent(self, tag: str, also: str = "") -> History:
        return self._checked(tag, recent_history(self.reach, tag_folder(check_tag(tag)), also))

    def _checked(self, tag: str, history: History) -> History:
        if not self.reach.is_whole:
            self._refuse_if_stale(tag, history)
        return history

    def _refuse_if_stale(self, tag: str, history: History) -> None:
        known = self.reach.storage.remembered(tag)
        seen = (history.generation, history.deleted, history.latest)
        if known and seen < (known.generation, known.deleted, known.version):
            what = f"Version {known.version} of the tag {tag!r} is"
            if known.deleted:
                what = f"The deletion of the tag {tag!r} is"
            elif known.chunks:
                more = f" and {len(known.chunks) - 1} more" * (len(known.chunks) > 1)
                what = (
                    f"Version {known.version} of the tag {tag!r} (chunk {known.chunks[0]}{more}) is"
                )
            raise StoreError(f"{what} on no volume that is online. {self.reach.why_offline()}")
        self.reach.require_any("read")

    def existing(self, tag: str) -> History:
        history = self.history(tag)
        if not history.exists:
            raise self.no_such_tag(tag)
        return history

    def no_such_tag(self, tag: str) -> NoSuchTag:
        close = difflib.get_close_matches(tag, [manifest.tag for manifest in self.latest()], n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "mr.store().ls() lists the tags."
        where = self.reach.location
        message = f"There is no tag {tag!r} in the store at {where}. {hint}"
        return NoSuchTag(f"{message} {self.reach.why_offline()}".rstrip())

    @_rereading
    def find(self, tag: str) -> Manifest | None:
        history = self._recent(tag)
        return read_manifest(self.reach, history, history.latest, tag) if history.exists else None

    @_rereading
    def get(self, tag: str, version: int | None = None) -> Manifest:
        history = self.existing(tag)
        if version is not None and version not in history.versions:
            kept = ", ".join(map(str, history.versions))
            raise NoSuchTag(f"The tag {tag!r} has no version {version!r}. Its versions are {kept}.")
        return read_manifest(self.reach, history, version or history.latest, tag)

    @_rereading
    def latest(self) -> list[Manifest]:
        """The newest readable version of every tag, by name."""
        found = []
        every = histories(self.reach, TAGS)
        self.reach.require_any("read")
        for folder, history in every.items():
            versions = list(history.versions)
            while versions:
                try:
                    found.append(read_manifest(self.reach, history, versions.pop(), folder))
                    break
                except DamagedManifest as damage:
                    versions = [version for version in versions if version < damage.version]
        return sorted(found, key=lambda manifest: manifest.tag)

    def with_links(self, tag: str, version: int | None) -> tuple[list[Manifest], list[str]]:
        """A tag and then its links, depth first and each once; and the links that lead nowhere."""
        manifests, dangling = [self.get(tag, version)], []
        seen, pending = {tag}, list(reversed(manifests[0].links))
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if manifest := self.find(name):
                manifests.append(manifest)
                pending += reversed(manifest.links)
            else:
                dangling.append(name)
        return manifests, dangling

    def is_kept(self, manifest: Manifest) -> bool:
        history = self._recent(manifest.tag, also=manifest.file)
        return history.generation == manifest.generation and manifest.version in history.versions

    @_rereading
    def change(self, tag: str, edit: Callable[[Manifest], Manifest]) -> Manifest:
        """Publish `edit(the latest version)`, which is an empty version 0 for a new tag.

        `edit` is called again whenever another writer gets in first. To change nothing, it
        returns a manifest equal to its argument.
        """
        for _ in range(MAX_RACES):
            history = self._recent(tag)
            base = Manifest(tag, history.generation + 1)
            if history.exists:
                base = read_manifest(self.reach, history, history.latest, tag)
            edited = edit(base)
            if history.exists and _are_alike(edited, base):
                return base
            created = max(milliseconds(), base.created)
            manifest = replace(edited, version=base.version + 1, id=new_id(), created=created)
            if self._publish(shortened(manifest, base)):
                remember(manifest)
                self.reach.storage.changed(tag, manifest.file)
                return manifest
        raise StoreError(f"The tag {tag!r} kept changing while it was being written. Try again.")

    def _publish(self, manifest: Manifest) -> bool:
        """All writers go through the volumes in one order, so the first volume decides a race."""
        data = seal(manifest)
        written: list[Volume] = []
        won = True
        self.reach.mark_format()
        for volume in self.reach.online:
            with self.reach.trying(volume):
                try:
                    volume.create(manifest.file, data)
                except FileExistsError:
                    # A healer may have copied this very manifest ahead of us.
                    (there,) = unseal(
                        [self.reach.read(volume, manifest.file) or b""], manifest.file
                    )
                    won = there is not None and there.id == manifest.id
            if not won:
                break
            written.append(volume)
        self.reach.require_any("written to")
        # The name may have been free only because that version was pruned or deleted meanwhile.
        if won and self.is_kept(manifest):
            return True
        for volume in written:
            with self.reach.trying(volume):
                volume.delete(manifest.file)
        return False

    @_rereading
    def delete(self, tag: str) -> None:
        history = self.existing(tag)
        try:
            last = read_stored(self.reach, history, history.latest, tag)
        except DamagedManifest:
            last = Manifest(tag, history.generation, history.latest)
        self.reach.write_everywhere(last.mark("deleted"), b"")
        self.reach.storage.changed(tag)

    @_rereading
    def prune(self, tag: str, keep: int) -> int:
        """End all but the last `keep` versions, and say how many that was."""
        history = self.history(tag)
        versions = list(history.versions)
        if len(versions) <= keep:
            return 0
        # Reading the oldest version to keep proves that what stays is not damaged.
        oldest = read_stored(self.reach, history, versions[-keep], tag)
        if oldest.extends:
            self._store_whole(history, made_whole(self.reach, oldest))
        self.reach.write_everywhere(oldest.mark("pruned"), b"")
        return len(versions) - keep

    def _store_whole(self, history: History, manifest: Manifest) -> None:
        """So that the versions that it extends can go. A conflicting version is left to healing."""
        copies = read_copies(self.reach, history, history.versions[manifest.version])
        for volume in self.reach.online:
            if (copies.get(volume) or manifest).id == manifest.id:
                with self.reach.trying(volume):
                    volume.replace(manifest.file, seal(manifest))


def _are_alike(one: Manifest, other: Manifest) -> bool:
    """As JSON, where an attribute of 1 differs from one of True."""
    rest = [seal(replace(manifest, chunks=())) for manifest in (one, other)]
    return one.chunks == other.chunks and rest[0] == rest[1]


def check_version(version: object) -> None:
    if version is not None and (type(version) is not int or version < 1):
        raise UsageError(
            f"A version is one of the numbers from mr.store().versions(tag), not {version!r}."
        )
