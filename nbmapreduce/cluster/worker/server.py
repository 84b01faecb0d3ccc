"""The worker's process: it keeps in touch with the master, and serves what its tasks wrote."""

import asyncio
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.transport import protocol, web
from nbmapreduce.cluster.transport.channel import Outbox, Uplink
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.listening import listen, url_of
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.cluster.transport.versions import own_versions
from nbmapreduce.cluster.worker.chunks import ChunkService
from nbmapreduce.cluster.worker.notebook_files import copies_folder, remove_copies_except
from nbmapreduce.cluster.worker.routes import routes
from nbmapreduce.cluster.worker.service import WorkerService
from nbmapreduce.cluster.worker.slot import Slot
from nbmapreduce.cluster.worker.supervisor import Supervisor
from nbmapreduce.core import site
from nbmapreduce.core.errors import ClusterError

SERVICES: list[type[WorkerService]] = [ChunkService]

log = logging.getLogger("nbmapreduce.worker")


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self.settings = settings
        self.http = Http(settings.access)
        self._life = secrets.token_hex(8)
        self._folder = os.path.join(settings.scratch, self._life)
        for folder in (settings.folder, self._folder):
            processes.make_private(folder)
        self._outbox: Outbox | None = None
        self._greeting: list[protocol.Message] | None = None
        self._url: str | None = None
        self._in_outage = False
        self.supervisor = Supervisor(
            settings.name,
            self._folder,
            self.http,
            self._send,
            lambda owner: [Slot(settings, n, self._folder, owner) for n in range(settings.slots)],
            f"{os.path.dirname(settings.folder)}/blobs" if settings.embedded else None,
        )
        self.supervisor.pool.expect_work()  # a cluster is seldom started for nothing
        self._idle_seconds = site.idle_seconds()
        self._services = {kind.name: kind(self) for kind in SERVICES}

    def tell_master(self, service: str, payload: bytes) -> None:
        self._send(protocol.ForService(service, payload), True)

    def connected(self, outbox: Outbox, own_address: str) -> None:
        settings = self.settings
        self._url = self._url or self._serve(settings.host or own_address)
        hello = protocol.WorkerHello(
            settings.name,
            self._life,
            socket.gethostname(),
            settings.rack,
            settings.slots,
            settings.memory,
            os.getpid(),
            protocol.OutputLocation(self._url, self._folder),
            [*self.supervisor.blobs, *self.supervisor.downloads],
            own_versions(with_packages=not settings.embedded),
            settings.embedded,
        )
        greeting = self._greeting = [hello]
        for service in self._services.values():
            _guarded(service.connected)
        self._outbox, self._greeting = outbox, None
        outbox.send(greeting)

    def received(self, messages: list[Any]) -> None:
        for message in messages:
            if isinstance(message, protocol.ForService):
                _guarded(self._services[message.service].received, message.payload)
            elif isinstance(message, protocol.JobOver):
                processes.remove_folders(copies_folder(self._folder, message.job))
            elif isinstance(message, protocol.Pace):
                if message.resting:
                    self.supervisor.pool.end_idle(0)
                else:
                    self.supervisor.pool.expect_work()
            else:
                self.supervisor.obey(message)
            if isinstance(message, protocol.WorkerWelcome):
                remove_copies_except(self._folder, message.jobs)
                self._in_outage = False
                log.info("%s has joined %s.", self.settings.name, self.settings.access.url)
        self.supervisor.refuse_incomplete()
        self.supervisor.fill_slots()

    def disconnected(self) -> None:
        self._outbox = None

    def beat(self) -> None:
        self._check_folders()
        self.supervisor.pool.end_idle(self._idle_seconds)
        for service in self._services.values():
            _guarded(service.tick, time.time())

    def unreachable(self, error: Exception, seconds: float) -> None:
        if not self._in_outage:
            self._in_outage = True
            log.info("%s does not answer (%s). Still trying.", self.settings.access.url, error)

    def _send(self, message: protocol.Message, now: bool) -> None:
        if isinstance(message, protocol.Ended) and message.report.failure:
            self._check_folders()
        if self._greeting is not None:
            self._greeting.append(message)
        elif self._outbox:
            self._outbox.send([message], now)

    def _check_folders(self) -> None:
        """Systems clear their temporary folder, even under a notebook that has run for days."""
        if not (os.path.isdir(self._folder) and os.path.isdir(self.settings.folder)):
            log.info("%s has lost its scratch folder, and starts afresh.", self.settings.name)
            _leave(self.settings, 0)

    def _serve(self, host: str) -> str:
        access = self.settings.access
        listener = listen(host, 0, secure=access.certificate is not None)
        plugged = [route for service in self._services.values() for route in service.routes()]
        web.serve(listener, routes(self.supervisor.open_output) + plugged, access)
        return url_of(listener, access.certificate is not None)


def _guarded(hook: Callable[..., None], *arguments: object) -> None:
    try:
        hook(*arguments)
    except Exception:  # a service's fault must not stop the tasks
        log.exception("A service failed")


def _leave(settings: WorkerSettings, code: int) -> NoReturn:
    processes.kill_noted_children(settings.folder)
    processes.remove_folders(settings.folder, settings.scratch)
    os._exit(code)


async def run(settings: WorkerSettings) -> None:
    await Uplink(settings.access, "worker", protocol.ToWorker, Worker(settings)).run()


def main() -> None:
    pipe = processes.parent_pipe()
    settings = msgspec.json.decode(pipe.readline(), type=WorkerSettings)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tornado.general").setLevel(logging.ERROR)  # it warns of each lost peer
    log.setLevel(logging.WARNING if settings.embedded else logging.INFO)
    if settings.embedded:
        processes.wait_for_turn_on_waking()
    processes.when_closed(pipe, lambda: _leave(settings, 0))
    try:
        asyncio.run(run(settings))
    except ClusterError as error:
        print(error, file=sys.stderr, flush=True)
        _leave(settings, processes.EXIT_FOR_GOOD)
