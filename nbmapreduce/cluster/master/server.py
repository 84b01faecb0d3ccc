"""The master's shell: it turns connections and timers into events, and commands into messages."""

import asyncio
import itertools
import logging
import math
import os
import socket
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import msgpack

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.master.core import Core
from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.cluster.master.routes import Control, routes
from nbmapreduce.cluster.master.rows import Client, Tracker
from nbmapreduce.cluster.master.services import SERVICES
from nbmapreduce.cluster.transport import protocol, web
from nbmapreduce.cluster.transport.settings import RESTING_PACE, MasterSettings
from nbmapreduce.cluster.transport.versions import own_versions, version_conflict
from nbmapreduce.core import site
from nbmapreduce.core.errors import ClusterError, MapReduceError, UsageError

BUSY_TICK, IDLE_TICK = 0.1, 1.0
UNCLAIMED_SECONDS = 60.0  # an upload may arrive ahead of the news of its job
PUBLISH_SECONDS = 0.02  # events that no client waits for share one transaction and one frame

log = logging.getLogger("nbmapreduce.master")


class Master:
    def __init__(self, settings: MasterSettings) -> None:
        self.settings, self.access = settings, settings.access
        self.blob_folder = Path(settings.folder, "blobs")
        self.blob_folder.mkdir(parents=True, exist_ok=True)
        self.database = os.path.join(settings.folder, "relations.db")
        self._current = Path(settings.folder, "relations.current")  # absent while they lag behind
        if not self._current.exists():
            for stale in Path(settings.folder).glob("relations.db*"):
                stale.unlink()
        self._relations = Relations(self.database)
        self._current.touch()
        self._lagging = False
        self.db = self._relations.db
        self._core = Core(self._relations, time.time(), settings.heartbeat_timeout)
        self._relations.execute("INSERT INTO master VALUES (?,?)", os.getpid(), self._core.started)
        self._remove_unused_blobs(before=math.inf)
        self._peers: dict[str, dict[str, Control]] = {"worker": {}, "client": {}}
        self._versions = own_versions(with_packages=False)
        self._file_requests: dict[int, tuple[str, asyncio.Future[protocol.FileAnswer | None]]] = {}
        self._request_ids = itertools.count()
        self._news: dict[Control, list[protocol.Message]] = {}
        self._unused_files: list[str] = []
        self._publishing: asyncio.TimerHandle | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(BUSY_TICK, self._tick)
        self._ticks_fast = True
        self.resting = False
        self._stirred, self._idle_seconds = self._loop.time(), site.idle_seconds()
        self.services = {kind.name: kind(self) for kind in SERVICES}
        self._core.state.holders = self.services["storage"].holders
        self._commit()

    def serve(self, listener: socket.socket) -> None:
        plugged = [route for service in self.services.values() for route in service.routes()]
        web.serve(listener, routes(self) + plugged, self.access)

    # What services may use

    def relation_names(self) -> list[str]:
        return [*self._relations.columns()]

    def relation(self, name: str) -> list[dict[str, object]]:
        if name not in (names := self.relation_names()):
            raise UsageError(f"There is no relation {name!r}. There are: {', '.join(names)}.")
        return self._relations.rows(name)

    def propose(self, stage: str, task: int, tracker: str) -> str | None:
        refusal = self._core.propose(stage, task, tracker, time.time())
        if refusal is None:
            self._settle()
        return refusal

    def hold_placement(self, held: bool) -> None:
        self._core.placement_held = held
        self._loop.call_soon(self._settle)

    def notice(self, text: str, job: str | None = None) -> None:
        state = self._core.state
        state.notice(text, [each for each in state.jobs.values() if job in (None, each.id)])
        self._loop.call_soon(self._settle)

    def tell_worker(self, worker: str, service: str, payload: bytes) -> None:
        if peer := self._peers["worker"].get(worker):
            peer.outbox.send([protocol.ForService(service, payload)])

    def stir(self) -> None:
        self._stirred = self._loop.time()
        if self.resting:
            self._set_resting(False)
            self._tick_soon()

    # Events

    def received(self, peer: Control, messages: list[Any]) -> None:
        now = time.time()
        if not all(isinstance(message, protocol.Beat) for message in messages):
            self.stir()
        for message in messages:
            if isinstance(message, protocol.WorkerHello | protocol.ClientHello):
                self._greet(peer, message, now)
            elif peer.name is None:
                return
            elif isinstance(message, protocol.Beat):
                self._to_core(peer, message, now)
                peer.outbox.send([message], now=False)
            elif isinstance(message, protocol.ForService):
                if service := self.services.get(message.service):
                    self._guarded(service.received, peer.name, message.payload)
            elif isinstance(message, protocol.Call):
                call = self._loop.create_task(self._answer(peer, peer.name, message))
                self._calls.add(call)
                call.add_done_callback(self._calls.discard)
            elif isinstance(message, protocol.FileAnswer):
                if request := self._file_requests.pop(message.id, None):
                    request[1].set_result(message)
            else:
                self._to_core(peer, message, now)
        self._settle()

    def closed(self, peer: Control) -> None:
        name, peer.name = peer.name, None
        if name is None:
            return
        del self._peers[peer.role][name]
        self.stir()
        if peer.role == "worker":
            self._core.worker_left(name, time.time())
        else:
            self._core.client_left(name, time.time())
            self._abandon_file_requests(name)
        self._settle()

    async def ask_for_file(
        self, job_id: str, path: bytes, contents: bool
    ) -> protocol.FileAnswer | None:
        job = self._core.state.jobs.get(job_id)
        peer = self._peers["client"].get(job.client) if job else None
        if job is None or peer is None:
            return None
        wanted = protocol.FileWanted(next(self._request_ids), path, contents)
        answer: asyncio.Future[protocol.FileAnswer | None] = self._loop.create_future()
        self._file_requests[wanted.id] = job.client, answer
        peer.outbox.send([wanted])
        return await answer

    def _abandon_file_requests(self, client: str) -> None:
        for key, (asked, answer) in [*self._file_requests.items()]:
            if asked == client:
                del self._file_requests[key]
                answer.set_result(None)

    def _to_core(self, peer: Control, message: Any, now: float) -> None:
        assert peer.name
        (self._core.from_worker if peer.role == "worker" else self._core.from_client)(
            peer.name, message, now
        )

    def _greet(
        self, peer: Control, hello: protocol.WorkerHello | protocol.ClientHello, now: float
    ) -> None:
        if len(hello.versions) > len(self._versions):
            self._versions = own_versions(with_packages=True)
        if conflict := version_conflict(self._versions, hello.versions, peer.role):
            peer.reject(conflict)
            return
        name = hello.name if isinstance(hello, protocol.WorkerHello) else hello.client
        if earlier := self._peers[peer.role].get(name):
            tracker = self._core.state.trackers.get(name)
            if isinstance(hello, protocol.WorkerHello) and tracker and tracker.life != hello.life:
                # Otherwise two workers of one name would take it from each other for ever.
                earlier.outbox.send([protocol.Rejected(f"Another worker has joined as {name}.")])
            earlier.cut()
            self._abandon_file_requests(name)
        peer.name = name
        self._peers[peer.role][name] = peer
        self._to_core(peer, hello, now)
        if peer.role == "worker":
            self._commit()
            lost = self._core.state.commands.lost_workers
            for service in self.services.values():
                if name in lost:
                    self._guarded(service.worker_lost, name)
                self._guarded(service.worker_joined, name)
            lost.clear()

    def _tick(self) -> None:
        busy = bool(self._core.state.jobs)
        self._ticks_fast = busy
        now = time.time()
        if busy:
            self._stirred = self._loop.time()
        elif not self.resting and self._may_rest():
            self._set_resting(True)
        pause = BUSY_TICK if busy else IDLE_TICK * (RESTING_PACE if self.resting else 1)
        self._timer = self._loop.call_later(pause, self._tick)
        if not self.resting:  # the core takes a gap for sleep, and blames nobody for their silence
            self._core.tick(now)
        self._settle()
        self._publish()
        if not busy:
            self._guarded(self._remove_unused_blobs, now - UNCLAIMED_SECONDS)
        for service in self.services.values():
            self._guarded(service.tick, now, busy)

    def _tick_soon(self) -> None:
        self._timer.cancel()
        self._timer, self._ticks_fast = self._loop.call_later(BUSY_TICK, self._tick), True

    def _may_rest(self) -> bool:
        """Only an embedded peer's death is sure to close its connection, with no heartbeat."""
        state = self._core.state
        peers: list[Tracker | Client] = [*state.trackers.values(), *state.clients.values()]
        is_idle = self._loop.time() - self._stirred >= self._idle_seconds
        return is_idle and bool(peers) and all(each.embedded and each.connected for each in peers)

    def _set_resting(self, resting: bool) -> None:
        self.resting = resting
        for peers in self._peers.values():
            for peer in peers.values():
                peer.outbox.send([protocol.Pace(resting)])

    async def _answer(self, peer: Control, client: str, call: protocol.Call) -> None:
        answer = protocol.Answer(call.id)
        self._publish()
        try:
            if call.service:
                answer.payload = await self.services[call.service].request(client, call.payload)
            else:
                query = msgpack.decode(call.payload, type=protocol.Query)
                answer.payload = msgpack.encode(self._query(query))
        except MapReduceError as error:
            answer.error = type(error).__name__, str(error)
        except Exception as error:
            log.exception("A request failed")
            answer.error = ClusterError.__name__, f"The master could not answer: {error!r}"
        peer.outbox.send([answer])

    def _query(self, query: protocol.Query) -> object:
        match query.op:
            case "pid":
                return os.getpid()
            case "columns":
                return self._relations.columns()
            case "relation":
                return self.relation(query.name)
        if query.name not in self._peers["worker"]:
            raise ClusterError(f"{query.name} is not connected, so it cannot be slowed.")
        self._core.slow(query.name, query.factor)
        self._settle()
        return None

    # Commands

    def _settle(self) -> None:
        commands = self._core.settle()
        workers = self._peers["worker"]
        for name, messages in commands.to_workers.items():
            # Tidying up can wait for a frame that is going anyway.
            urgent = not all(isinstance(message, protocol.DropBlobs) for message in messages)
            workers[name].outbox.send(messages, now=urgent)
        for name, messages in commands.to_clients.items():
            self._news.setdefault(self._peers["client"][name], []).extend(messages)
        self._unused_files += commands.unused_files
        if commands.awaited or commands.lost_workers or commands.lost_clients:
            self._publish()
        elif self._publishing is None:
            self._publishing = self._loop.call_later(PUBLISH_SECONDS, self._publish)
        for name in commands.lost_workers:
            if peer := workers.pop(name, None):
                peer.cut()
            for service in self.services.values():
                self._guarded(service.worker_lost, name)
        for name in commands.lost_clients:
            if peer := self._peers["client"].pop(name, None):
                peer.cut()
            self._abandon_file_requests(name)
            for service in self.services.values():
                self._guarded(service.client_left, name)
        if self._core.state.jobs and not self._ticks_fast:
            self._tick_soon()

    def _publish(self) -> None:
        """A client may hear only what a restarted master would remember."""
        if self._publishing:
            self._publishing.cancel()
            self._publishing = None
        self._commit()
        news, self._news = self._news, {}
        for peer, messages in news.items():
            peer.outbox.send(messages)
        while self._unused_files:
            (self.blob_folder / os.path.basename(self._unused_files.pop())).unlink(missing_ok=True)

    def _commit(self) -> None:
        """On a full disk the jobs go on from memory, and a restart would start them afresh."""
        try:
            self._relations.commit()
            if self._lagging:
                self._current.touch()
                self._lagging = False
        except (sqlite3.OperationalError, OSError) as error:
            if not self._lagging:
                self._lagging = True
                self._current.unlink(missing_ok=True)
                self.notice(f"The master cannot write to {self.settings.folder}: {error}.")

    def _remove_unused_blobs(self, before: float) -> None:
        """A peer may die between an upload and the message that claims it."""
        if paths := [*self.blob_folder.glob("*")]:
            used = {blob.file for blob in self._core.state.blobs.values()}
            for path in paths:
                if path.name not in used and path.stat().st_mtime < before:
                    path.unlink()

    def _guarded(self, hook: Callable[..., None], *arguments: object) -> None:
        try:
            hook(*arguments)
        except Exception:  # a service's fault must not stop the scheduler
            log.exception("A service failed")


async def run(settings: MasterSettings, listener: socket.socket) -> None:
    Master(settings).serve(listener)
    await asyncio.Event().wait()


def main() -> None:
    pipe = processes.parent_pipe()
    settings = msgspec.json.decode(pipe.readline(), type=MasterSettings)

    def leave() -> None:
        processes.remove_folders(settings.folder)
        os._exit(0)

    processes.when_closed(pipe, leave)
    asyncio.run(run(settings, processes.shared_socket()))
