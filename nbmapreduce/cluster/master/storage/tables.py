"""The master's relations about storage, under BOOM's names. All can be rebuilt from the volumes."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from nbmapreduce.storage.backend import LastSeenTag
from nbmapreduce.storage.volumes.layout import VolumeInfo

if TYPE_CHECKING:
    from nbmapreduce.cluster.master.storage.keeper import Sighting

_SCHEMA = """
CREATE TABLE IF NOT EXISTS _tag(
    folder TEXT PRIMARY KEY, tag TEXT, generation INTEGER, version INTEGER, deleted INTEGER,
    kind TEXT, records INTEGER, size INTEGER, id TEXT);
CREATE TABLE IF NOT EXISTS fchunk(tag TEXT, position INTEGER, chunk TEXT, length INTEGER);
CREATE INDEX IF NOT EXISTS _fchunk_tag ON fchunk(tag, position);
CREATE VIEW IF NOT EXISTS file AS
    SELECT tag, version, kind, records, size FROM _tag WHERE NOT deleted;
CREATE VIEW IF NOT EXISTS fqpath AS
    SELECT tag AS path, rtrim(rtrim(tag, replace(tag, ':', '')), ':') AS parent, tag FROM file;
CREATE TABLE IF NOT EXISTS datanode(
    volume TEXT PRIMARY KEY, worker TEXT, rack TEXT, folder TEXT, state TEXT);
CREATE TABLE IF NOT EXISTS hb_chunk(
    worker TEXT, volume TEXT, chunk TEXT, length INTEGER, PRIMARY KEY(chunk, volume));
CREATE TABLE IF NOT EXISTS _storage_worker(name TEXT PRIMARY KEY, member BLOB);
"""


class StorageTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    def _rows(self, query: str, *arguments: Any) -> list[tuple[Any, ...]]:
        return self._db.execute(query, arguments).fetchall()

    def members(self) -> list[tuple[str, bytes]]:
        return self._rows("SELECT name, member FROM _storage_worker")

    def set_members(self, members: Mapping[str, bytes], volume_infos: Iterable[VolumeInfo]) -> None:
        self._db.execute("DELETE FROM _storage_worker")
        self._db.executemany("INSERT INTO _storage_worker VALUES (?, ?)", members.items())
        self.set_volumes(volume_infos)

    def set_volumes(self, volume_infos: Iterable[VolumeInfo]) -> None:
        rows = [(p.name, p.worker, p.rack, p.folder, p.state) for p in volume_infos]
        if rows == self._rows("SELECT * FROM datanode ORDER BY rowid"):
            return
        self._db.execute("DELETE FROM datanode")
        self._db.executemany("INSERT INTO datanode VALUES (?, ?, ?, ?, ?)", rows)
        self._db.execute(
            "DELETE FROM hb_chunk WHERE volume NOT IN "
            "(SELECT volume FROM datanode WHERE state != 'offline')"
        )
        # A volume that passes to another worker takes its chunks along.
        self._db.execute(
            "UPDATE hb_chunk SET worker = "
            "(SELECT worker FROM datanode WHERE volume = hb_chunk.volume)"
        )

    def holders(self, chunk: str) -> list[tuple[str, str]]:
        """Workers and volumes."""
        return self._rows("SELECT worker, volume FROM hb_chunk WHERE chunk = ?", chunk)

    def remembered(self, folder: str) -> list[LastSeenTag]:
        query = "SELECT tag, generation, version, deleted FROM _tag WHERE folder = ?"
        chunks = "SELECT chunk FROM fchunk WHERE tag = ? ORDER BY position"
        return [
            LastSeenTag(generation, version, bool(deleted), [c for (c,) in self._rows(chunks, tag)])
            for tag, generation, version, deleted in self._rows(query, folder)
        ]

    def update(self, seen: Sighting) -> None:
        self._db.execute("SAVEPOINT storage")
        try:
            self._update_copies(seen)
            self._update_tags(seen)
        finally:
            self._db.execute("RELEASE storage")

    def clear(self) -> None:
        for table in ("_tag", "fchunk", "hb_chunk"):
            self._db.execute(f"DELETE FROM {table}")

    def _update_copies(self, seen: Sighting) -> None:
        online = dict(self._rows("SELECT volume, worker FROM datanode WHERE state != 'offline'"))
        now = {
            (online[volume.name], volume.name, handle, entry.size)
            for handle, holders in seen.copies.items()
            for volume, entry in holders.items()
            if volume.name in online
        }
        if not seen.all_copies:
            self._db.executemany("INSERT OR REPLACE INTO hb_chunk VALUES (?, ?, ?, ?)", now)
            return
        before = set(self._rows("SELECT * FROM hb_chunk"))
        gone = [(volume, handle) for _, volume, handle, _ in before - now]
        self._db.executemany("DELETE FROM hb_chunk WHERE volume = ? AND chunk = ?", gone)
        self._db.executemany("INSERT INTO hb_chunk VALUES (?, ?, ?, ?)", now - before)

    def _update_tags(self, seen: Sighting) -> None:
        """No tag goes back in time, unless every volume was seen."""
        tags, whole = seen.tags, seen.whole
        for (folder,) in self._rows("SELECT folder FROM _tag") if whole else ():
            if folder not in tags:
                self._forget(folder)
        query = "SELECT generation, deleted, version, id FROM _tag WHERE folder = ?"
        for folder, (history, found, stored) in tags.items():
            known = next(iter(self._rows(query, folder)), ())
            state = (history.generation, history.deleted, history.latest, found.id)
            if state == known or (not whole and state < known):
                continue
            if known and known[-1] == stored.extends:
                added = stored.chunks
            else:
                added = found.chunks
                self._forget(folder)
            positions = enumerate(added, len(found.chunks) - len(added))
            self._db.execute(
                "INSERT OR REPLACE INTO _tag VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (folder, found.tag, history.generation, history.latest, history.deleted)
                + (found.kind, found.records, found.size, found.id),
            )
            self._db.executemany(
                "INSERT INTO fchunk VALUES (?, ?, ?, ?)",
                [(found.tag, n, chunk.handle, chunk.size) for n, chunk in positions],
            )

    def _forget(self, folder: str) -> None:
        self._db.execute(
            "DELETE FROM fchunk WHERE tag = (SELECT tag FROM _tag WHERE folder = ?)", (folder,)
        )
        self._db.execute("DELETE FROM _tag WHERE folder = ?", (folder,))
