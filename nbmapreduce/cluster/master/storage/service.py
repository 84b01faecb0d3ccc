"""The master's part in storage: it says where volumes and chunks are, and has them kept whole.

The keeper, and with it the store's code, loads only once there is a store or someone asks about it.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from tornado.web import RequestHandler

from nbmapreduce.cluster.master.service import MasterPort, MasterService
from nbmapreduce.cluster.master.storage.roster import Member, Roster
from nbmapreduce.cluster.master.storage.tables import StorageTables
from nbmapreduce.cluster.transport.addresses import VolumeMap, VolumeOffer
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.web import Route
from nbmapreduce.core.errors import MapReduceError, StoreError, UsageError
from nbmapreduce.core.urls import is_url
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.location import resolve_location

if TYPE_CHECKING:
    from nbmapreduce.cluster.master.storage.keeper import Keeper, Sighting
    from nbmapreduce.storage.status import StoreStatus


class StorageService(MasterService):
    name = "storage"

    def __init__(self, master: MasterPort) -> None:
        super().__init__(master)
        settings = master.settings
        self.tables = StorageTables(master.db)
        members = {
            name: msgspec.json.decode(member, type=Member) for name, member in self.tables.members()
        }
        store = resolve_location(settings.store)
        self._roster = Roster(None if is_url(store) else store, settings.replicas, members)
        self._location = store if settings.store else "the workers' volumes"
        self._keeper: Keeper | None = None
        self._recorded = 0.0  # when the look at the volumes began that the tables show

    def routes(self) -> Sequence[Route]:
        return [(r"/storage/(\w+)", _Requests, {"service": self})]

    def tick(self, now: float, busy: bool) -> None:
        if self._keeper is None and self._roster.may_hold_data():
            self.keeper()
        if self._keeper:
            self._keeper.set_resting(self.master.resting)

    def keeper(self) -> "Keeper":
        """The first call starts it."""
        if self._keeper is None:
            from nbmapreduce.cluster.master.storage.keeper import Keeper, MasterStorage

            loop = asyncio.get_running_loop()

            def sighted(seen: "Sighting", began: float) -> None:
                with contextlib.suppress(RuntimeError):  # the master is stopping
                    loop.call_soon_threadsafe(self._record, seen, began)

            storage = MasterStorage(
                self._location,
                self._roster.replicas,
                lambda: self._roster.addresses(),
                Http(self.master.access),
            )
            self._keeper = Keeper(storage, self._volume_infos(), sighted)
        return self._keeper

    def received(self, worker: str, payload: bytes) -> None:
        query = "SELECT rack, url FROM task_tracker WHERE name = ?"
        rack, url = self.master.db.execute(query, (worker,)).fetchone()
        offer = msgspec.json.decode(payload, type=VolumeOffer)
        roster = self._roster.joined(Member(worker, rack, url, offer))
        if roster.store and roster.members[worker].offer.seat is not None:
            self.master.tell_worker(worker, self.name, os.fsencode(roster.store))
        self._set_roster(roster)

    def worker_lost(self, worker: str) -> None:
        if worker in self._roster.members:
            self._set_roster(self._roster.changed(worker, alive=False))

    def set_draining(self, worker: str, draining: bool) -> None:
        roster = self._roster
        if worker not in roster.members:
            names = ", ".join(roster.members) or "none"
            raise UsageError(f"No worker named {worker!r} has volumes. Those that do: {names}.")
        self._set_roster(roster.changed(worker, draining=draining))

    def _set_roster(self, roster: Roster) -> None:
        self._roster = roster
        members = {name: msgspec.json.encode(member) for name, member in roster.members.items()}
        self.tables.set_members(members, self._volume_infos())
        if self._keeper:
            self._keeper.wake()

    def _volume_infos(self) -> list[VolumeInfo]:
        with contextlib.suppress(StoreError):  # each user of the store is told in turn
            return self._roster.volume_infos()
        return []

    def holders(self, chunk: str) -> Sequence[str]:
        return list(dict.fromkeys(worker for worker, _ in self.tables.holders(chunk)))

    def layout(self) -> VolumeMap:
        return VolumeMap(self._location, self._roster.replicas, self._roster.addresses())

    def status(self) -> "StoreStatus":
        """As of the keeper's last look, so it costs nothing."""
        return self.keeper().status

    async def refresh(self, tag: str, file: str = "") -> None:
        """Read one tag or all of them, and where their chunks are, into the tables."""
        seen = await asyncio.to_thread(self.keeper().look, tag, file)
        self._recorded = time.monotonic()
        if seen.whole:
            self.tables.clear()
        self._record(seen, self._recorded)
        self.keeper().wake()

    def _record(self, seen: "Sighting", began: float) -> None:
        if began >= self._recorded:
            with contextlib.suppress(StoreError):
                self.tables.set_volumes(self._roster.volume_infos())
            self.tables.update(seen)


class _Requests(RequestHandler):
    def initialize(self, service: StorageService) -> None:
        self._service = service

    async def get(self, action: str) -> None:
        self._service.master.stir()
        try:
            answer = await self._answer(f"{self.request.method} {action}")
        except MapReduceError as error:
            self.set_status(400)
            self.set_header("Content-Type", "text/plain")
            self.finish(str(error).encode(errors="backslashreplace"))
        else:
            self.set_header("Content-Type", "application/json")
            self.finish(msgspec.json.encode(answer))

    post = get

    async def _answer(self, request: str) -> object:
        service, argument = self._service, self.get_query_argument
        match request:
            case "GET layout":
                return service.layout()
            case "GET holders":
                return [volume for _, volume in service.tables.holders(argument("chunk"))]
            case "GET remembered":
                return service.tables.remembered(argument("folder"))
            case "GET status":
                return await asyncio.to_thread(service.keeper().fresh_status)
            case "POST changed":
                await service.refresh(argument("tag"), argument("file", ""))
            case "POST suspect":
                for volume in self.get_query_arguments("volume"):
                    service.keeper().suspect(argument("chunk"), volume)
            case "POST drain":
                service.set_draining(argument("worker"), argument("draining") == "1")
                await asyncio.to_thread(service.keeper().view.state)
            case _:
                raise UsageError("The master's storage has no such request.")
        return True
