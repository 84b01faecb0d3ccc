"""Everything that the volumes hold, gathered in one pass for healing, collection and reports."""

import contextlib
import dataclasses
from collections.abc import Collection

from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Chunk, Manifest, TagFile, chunk_handle
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.chains import whole
from nbmapreduce.storage.tags.history import (
    DamagedManifest,
    History,
    histories,
    newest,
    read_copies,
)
from nbmapreduce.storage.tags.leases import Claims
from nbmapreduce.storage.volumes.volume import CHUNKS, TAGS, Entry, Volume

LIST_FROM = 32  # chunks. For fewer, asking after each costs less than listing a large volume


@dataclasses.dataclass
class Survey:
    reach: ReachableVolumes
    copies: dict[str, dict[Volume, Entry]]  # by handle
    claims: Claims
    histories: dict[str, History]
    readings: dict[TagFile, dict[Volume, Manifest | None]]  # of every manifest file
    winners: dict[TagFile, Manifest]  # what each kept version's file should hold
    kept: list[Manifest]  # the same, by tag and version. One may extend the one before it
    unreadable: list[str]  # kept manifests with no sound copy
    strays: list[Manifest]  # written by a process that could not see the tag's real history
    chunks: dict[str, Chunk]  # those that kept and stray manifests need
    damaged: set[tuple[str, str]]  # handle and volume name

    def sound(self, handle: str) -> list[Volume]:
        """The holders whose copies are not known to be damaged."""
        holders = self.copies.get(handle, ())
        return [volume for volume in holders if (handle, volume.name) not in self.damaged]

    def verify(self, handle: str, volume: Volume) -> bool:
        """Read a copy through, and note what is wrong with it."""
        chunk = self.chunks[handle]
        if volume.name in self.reach.failures:
            self.copies[handle].pop(volume, None)
            return False
        try:
            if volume.checksum(chunk.file) == chunk.checksum:
                self.damaged.discard((handle, volume.name))
                return True
        except (FileNotFoundError, ConnectionError, TimeoutError) as error:
            self.reach.note_if_silent(volume, error)
            self.copies[handle].pop(volume, None)
            return False
        except OSError:  # such as a bad sector
            pass
        self.damaged.add((handle, volume.name))
        return False


def list_copies(
    reach: ReachableVolumes, of: Collection[Chunk] | None = None
) -> dict[str, dict[Volume, Entry]]:
    """By handle: of every chunk, or at least of these."""
    names = [CHUNKS] if of is None or len(of) >= LIST_FROM else [chunk.file for chunk in of]
    copies: dict[str, dict[Volume, Entry]] = {}
    for volume, entry in (found for name in names for found in reach.entries(name)):
        if handle := chunk_handle(entry.name):
            copies.setdefault(handle, {})[volume] = entry
    return copies


def take_survey(storage: Storage) -> Survey:
    # A save takes its lease, writes chunks, publishes and releases. Looking in this order, a
    # chunk that was seen is sure to have its lease or its manifest seen too.
    reach = ReachableVolumes(storage)
    copies = list_copies(reach)
    claims = Claims()
    claims.read(reach)
    survey = Survey(reach, copies, claims, histories(reach, TAGS), {}, {}, [], [], [], {}, set())
    for folder, history in survey.histories.items():
        _read_manifests(survey, folder, history)
    survey.kept.sort(key=lambda manifest: (manifest.tag, manifest.version))
    for manifest in survey.kept + survey.strays:
        survey.chunks.update((chunk.handle, chunk) for chunk in manifest.all_chunks)
    if any(len(copies.get(c.handle, ())) < c.replicas for c in survey.chunks.values()):
        # A save may have finished since the listing. Its chunks must not pass for lost.
        again = list_copies(reach)
        copies.update((handle, again[handle]) for handle in survey.chunks if handle in again)
        claims.read(reach)  # a master states its view before it copies
    for handle, chunk in survey.chunks.items():
        for volume, entry in copies.get(handle, {}).items():
            if entry.size != chunk.size:
                survey.damaged.add((handle, volume.name))
    return survey


def _read_manifests(survey: Survey, folder: str, history: History) -> None:
    if history.exists and history.latest not in history.versions:
        survey.unreadable.append(f"{folder}/{history.generation}.{history.latest}.json")
    oldest_kept = 0
    winners: dict[TagFile, Manifest] = {}
    strays: list[Manifest] = []
    by_id: dict[str, Manifest] = {}
    for file in sorted(history.holders, reverse=True):
        if file.kind != "manifest":
            continue
        readings = survey.readings[file] = read_copies(survey.reach, history, file)
        sound = sorted(filter(None, readings.values()), key=lambda manifest: -manifest.format)
        distinct = {manifest.id: manifest for manifest in sound}
        by_id |= distinct
        if file.generation == history.generation and file.version in history.versions:
            if winner := newest(readings):
                winners[file] = distinct.pop(winner.id)
                oldest_kept = winner.created
                strays += distinct.values()
            else:
                survey.unreadable.append(file.name)
        else:
            mark = history.ending(file)
            ended = mark.time if mark else oldest_kept
            strays += [late for late in distinct.values() if 0 < ended < late.created]

    def base_of(manifest: Manifest) -> Manifest:
        if manifest.extends not in by_id:
            if manifest.base_file not in survey.unreadable:
                survey.unreadable.append(manifest.base_file)
            raise DamagedManifest(manifest.tag, manifest.version - 1)
        return by_id[manifest.extends]

    # Only a kept version can be relied on as a base. Whatever extends another is made whole.
    kept_ids = {manifest.id for manifest in winners.values()}
    for file, manifest in winners.items():
        if manifest.extends not in kept_ids:
            with contextlib.suppress(DamagedManifest):
                winners[file] = whole(manifest, base_of)
    for stray in strays:
        with contextlib.suppress(DamagedManifest):
            survey.strays.append(whole(stray, base_of))
    survey.winners |= winners
    survey.kept += winners.values()
