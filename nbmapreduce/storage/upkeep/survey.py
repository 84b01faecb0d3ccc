"""Everything that the volumes hold, gathered in one pass for healing, collection and reports."""

import dataclasses

from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Chunk, Manifest, TagFile, chunk_handle
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.history import History, histories, newest, read_copies
from nbmapreduce.storage.tags.leases import Claims
from nbmapreduce.storage.volumes.volume import CHUNKS, TAGS, Entry, Volume


@dataclasses.dataclass
class Survey:
    reach: ReachableVolumes
    copies: dict[str, dict[Volume, Entry]]  # by handle
    claims: Claims
    histories: dict[str, History]
    readings: dict[TagFile, dict[Volume, Manifest | None]]  # of every manifest file
    kept: list[Manifest]  # by tag and version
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


def list_copies(reach: ReachableVolumes) -> dict[str, dict[Volume, Entry]]:
    copies: dict[str, dict[Volume, Entry]] = {}
    for volume, entry in reach.entries(CHUNKS):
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
    survey = Survey(reach, copies, claims, histories(reach, TAGS), {}, [], [], [], {}, set())
    for folder, history in survey.histories.items():
        _read_manifests(survey, folder, history)
    survey.kept.sort(key=lambda manifest: (manifest.tag, manifest.version))
    for manifest in survey.kept + survey.strays:
        survey.chunks.update((chunk.handle, chunk) for chunk in manifest.all_chunks)
    if any(len(copies.get(c.handle, ())) < c.replicas for c in survey.chunks.values()):
        # A save may have finished since the listing. Its chunks must not pass for lost.
        again = list_copies(reach)
        copies.update((handle, again[handle]) for handle in survey.chunks if handle in again)
    for handle, chunk in survey.chunks.items():
        for volume, entry in copies.get(handle, {}).items():
            if entry.size != chunk.size:
                survey.damaged.add((handle, volume.name))
    return survey


def _read_manifests(survey: Survey, folder: str, history: History) -> None:
    if history.exists and history.latest not in history.versions:
        survey.unreadable.append(f"{folder}/{history.generation}.{history.latest}.json")
    oldest_kept = 0
    for file in sorted(history.holders, reverse=True):
        if file.kind != "manifest":
            continue
        readings = survey.readings[file] = read_copies(survey.reach, history, file)
        distinct = {manifest.id: manifest for manifest in readings.values() if manifest}
        if file.generation == history.generation and file.version in history.versions:
            if winner := newest(readings):
                survey.kept.append(distinct.pop(winner.id))
                oldest_kept = winner.created
                survey.strays += distinct.values()
            else:
                survey.unreadable.append(file.name)
        else:
            mark = history.ending(file)
            ended = mark.time if mark else oldest_kept
            survey.strays += [late for late in distinct.values() if 0 < ended < late.created]
