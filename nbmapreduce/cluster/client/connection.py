"""A notebook's connection to a master. Its I/O has its own thread, and so has all of its state.

Other threads only post work and wait, so an interrupt cannot leave anything half done.
"""

import asyncio
import errno
import itertools
import os
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, BinaryIO

from msgspec import msgpack

from nbmapreduce.cluster.client.mirror import Mirror
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.channel import LINGER, Outbox, Uplink
from nbmapreduce.cluster.transport.http_client import BLOCK, Http, Refused
from nbmapreduce.cluster.transport.outputs import OutputReader
from nbmapreduce.cluster.transport.versions import own_versions
from nbmapreduce.core import errors
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.core.seams.stages import Stage, new_id
from nbmapreduce.core.sizes import KB, MB

OUTAGE_SECONDS = 60.0  # for a master on another host to come back
JOIN_SECONDS = 60.0
INLINE_BLOB = 256 * KB  # a larger one goes over HTTP, where it delays no other message
INLINE_TOTAL = 32 * MB
MAX_FAILED_UPLOADS = 5
WAKE_SECONDS = 0.25  # Windows, and `interrupt_main`, cannot break into a wait that has no limit


class Client:
    def __init__(
        self,
        access: Access,
        expected_workers: int | None = None,
        diagnose: Callable[[], str] = lambda: "",
    ) -> None:
        """An embedded cluster's client knows how many workers to expect, and what they logged."""
        self.id, self.access, self.http = new_id(), access, Http(access)
        self.outputs = OutputReader(access)
        self.embedded = expected_workers is not None
        self.mirror = Mirror(self._watch)
        self.workers: dict[str, int] = {}  # the slots of the live ones
        self.error: ClusterError | None = None
        self.welcomes = 0
        self._pid = os.getpid()
        self._expected, self._diagnose = expected_workers or 0, diagnose
        self._seen: set[str] = set()
        self._changed = threading.Condition()
        self._calls: dict[int, tuple[protocol.Call, Future[bytes]]] = {}
        self._call_ids = itertools.count()
        self._posted: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._lingers = False  # a timer will see to what is posted
        self._outbox: Outbox | None = None
        self._backlog: deque[protocol.Message] = deque()  # waits behind an upload
        self._uploading: asyncio.Task[None] | None = None
        self._failed_uploads = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.SelectorEventLoop()
        self._running = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._serve, name="nbmapreduce", daemon=True)
        self._thread.start()

    # From any thread

    def post(self, action: Callable[..., None], *arguments: Any, now: bool = True) -> None:
        """Run `action` on the I/O thread, in its turn, then send whatever it has to say.

        Unless `now`, it may wait a moment for company, since waking the thread is the larger cost.
        """
        if self.inherited or self._loop.is_closed():
            return
        self._posted.append((action, arguments))
        with suppress(RuntimeError):  # the loop has ended, and has failed all that waited
            if now:
                self._loop.call_soon_threadsafe(self._perform)
            elif not self._lingers:
                self._loop.call_soon_threadsafe(self._linger)

    def call(self, service: str, payload: bytes) -> bytes:
        answer: Future[bytes] = Future()
        answered = threading.Event()
        answer.add_done_callback(lambda _: answered.set())
        self.post(self._call, protocol.Call(next(self._call_ids), service, payload), answer)
        self.wait(answered)
        return answer.result()

    def query(self, query: protocol.Query) -> Any:
        return msgpack.decode(self.call("", msgpack.encode(query)))

    def wait(self, event: threading.Event) -> None:
        """Wait for something that the I/O thread will do, unless that thread ends."""
        while not event.wait(0 if self.error else WAKE_SECONDS):
            self.check()

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        with self._changed:
            for _ in range(int(JOIN_SECONDS / WAKE_SECONDS)):
                self.check()
                if self._changed.wait_for(condition, WAKE_SECONDS):
                    return
        raise ClusterError(f"Waited {JOIN_SECONDS:g} s in vain for {what}.{self._diagnose()}")

    def wait_for_workers(self) -> None:
        """Until the master has answered, and an embedded cluster's first workers have joined."""
        self.wait_until(
            lambda: self.welcomes > 0 and len(self._seen) >= self._expected, "the cluster to start"
        )

    @property
    def inherited(self) -> bool:
        """A forked child has this object, but not its thread."""
        return os.getpid() != self._pid

    def check(self) -> None:
        if self.inherited:
            raise ClusterError(
                "This cluster belongs to the process that this one was forked from. "
                "Call mr.inline(), mr.start() or mr.connect(FILE) here first."
            )
        if self.error:
            raise ClusterError(str(self.error))

    def close(self) -> None:
        self.post(self._leave)
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self.http.close()
        self.outputs.http.close()

    def _watch(self, stage: Stage) -> None:
        finalizer = weakref.finalize(stage, self.post, self.mirror.collected, stage.id, now=False)
        finalizer.atexit = False

    # On the I/O thread

    def _serve(self) -> None:
        try:
            self._loop.run_until_complete(self._running)
            for task in (pending := asyncio.all_tasks(self._loop)):
                task.cancel()
            if pending:
                self._loop.run_until_complete(asyncio.wait(pending))
        finally:
            self._loop.close()

    async def _run(self) -> None:
        try:
            if self.error is None:
                await Uplink(self.access, "client", protocol.ToClient, self).run()
        except ClusterError as error:
            self._fail(error)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._fail(ClusterError(f"The connection to the master broke down: {error!r}"))

    def _linger(self) -> None:
        if not self._lingers:
            self._lingers = True
            self._loop.call_later(LINGER, self._end_lingering)

    def _end_lingering(self) -> None:
        self._lingers = False  # first, so that what is posted from here on asks for a new turn
        self._perform()

    def _perform(self) -> None:
        try:
            while self._posted:
                action, arguments = self._posted.popleft()
                action(*arguments)
            self._flush()
        except Exception as error:
            self._fail(ClusterError(f"The connection to the master broke down: {error!r}"))
            self._running.cancel()

    def _leave(self) -> None:
        self._flush()  # the end of the last job may still be lingering
        if self._outbox:
            self._outbox.send([protocol.Goodbye()])
        self._fail(ClusterError("This cluster has been stopped. Call mr.start() for a new one."))
        self._running.cancel()

    def _fail(self, error: ClusterError) -> None:
        self.error = self.error or error
        for job in self.mirror.jobs.values():
            job.fail(self.error)
        for _, answer in self._calls.values():
            answer.set_exception(self.error)
        self._calls.clear()
        self._announce()

    def _announce(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _call(self, call: protocol.Call, answer: Future[bytes]) -> None:
        self._calls[call.id] = call, answer
        if self.mirror.connected:
            self.mirror.outgoing.append(call)

    def connected(self, outbox: Outbox, own_address: str) -> None:
        self._outbox = outbox
        versions = own_versions(with_packages=not self.embedded)
        outbox.send([protocol.ClientHello(self.id, versions, self.embedded)])

    def disconnected(self) -> None:
        self._outbox = None
        self.mirror.disconnected()
        self._backlog.clear()
        if self._uploading:
            self._uploading.cancel()
            self._uploading = None

    def beat(self) -> None:
        pass

    def unreachable(self, error: Exception, seconds: float) -> None:
        # The launcher holds an embedded master's port for as long as there is any hope.
        if self.embedded and (
            isinstance(error, ConnectionRefusedError) or seconds > OUTAGE_SECONDS
        ):
            raise ClusterError(
                f"The cluster has ended. Call mr.start() for a new one.{self._diagnose()}"
            )
        if not self.embedded and (not self.welcomes or seconds > OUTAGE_SECONDS):
            raise ClusterError(
                f"The master at {self.access.url} does not answer ({error}). "
                "Check that `nbmapreduce master` runs there, then connect again."
            )

    def received(self, messages: list[Any]) -> None:
        for message in messages:
            if isinstance(message, protocol.Answer):
                self._answered(message)
            elif isinstance(message, protocol.Workers):
                self.workers = message.slots
                self._seen.update(message.slots)
                self._announce()
            elif isinstance(message, protocol.FileWanted):
                self._spawn(self._offer_file(message))
            elif not isinstance(message, protocol.Beat | protocol.Pace):
                if isinstance(message, protocol.Failed) and message.task is None:
                    message.message += self._diagnose()
                self.mirror.hear(message)
                if isinstance(message, protocol.ClientWelcome):
                    self.mirror.outgoing += [call for call, _ in self._calls.values()]
                    self.welcomes += 1
        self._flush()

    def _answered(self, message: protocol.Answer) -> None:
        if pending := self._calls.pop(message.id, None):
            if message.error:
                kind = getattr(errors, message.error[0], ClusterError)
                pending[1].set_exception(kind(message.error[1]))
            else:
                pending[1].set_result(message.payload)

    def _flush(self) -> None:
        if not self.mirror.outgoing or self._outbox is None:
            return
        self._backlog += self.mirror.outgoing
        self.mirror.outgoing.clear()
        if self._uploading is None:
            if any(_large_blobs(message) for message in self._backlog):
                self._uploading = self._spawn(self._drain_backlog(self._outbox))
            else:
                self._outbox.send(self._backlog)
                self._backlog.clear()

    async def _drain_backlog(self, outbox: Outbox) -> None:
        while self._backlog:
            message = self._backlog.popleft()
            for blob in _large_blobs(message):
                try:
                    blob.file, blob.data = (
                        await asyncio.to_thread(self._upload, blob.data or b""),
                        None,
                    )
                except OSError as error:
                    self._failed_uploads += 1
                    if isinstance(error, Refused) or self._failed_uploads >= MAX_FAILED_UPLOADS:
                        for job in self.mirror.jobs.values():
                            job.fail(ClusterError(f"The job's data cannot be sent: {error}"))
                    outbox.cut()  # the next welcome shows what the master still lacks
                    return
            outbox.send([message], now=not self._backlog)
        self._uploading, self._failed_uploads = None, 0

    def _upload(self, body: bytes | Iterator[bytes]) -> str:
        name = secrets.token_hex(16)
        self.http.fetch("PUT", f"/blobs/{name}", body)
        return name

    async def _offer_file(self, wanted: protocol.FileWanted) -> None:
        outbox = self._outbox
        answer = await asyncio.to_thread(self._read_file, wanted)
        if outbox:
            outbox.send([answer])

    def _read_file(self, wanted: protocol.FileWanted) -> protocol.FileAnswer:
        try:
            with open(wanted.path, "rb") as file:
                name = self._upload(_blocks(file)) if wanted.contents else None
                status = os.fstat(file.fileno())  # afterwards, so that a change meanwhile shows
            return protocol.FileAnswer(wanted.id, status.st_size, status.st_mtime_ns, name)
        except OSError as error:
            return protocol.FileAnswer(wanted.id, errno=error.errno or errno.EIO)

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _large_blobs(message: protocol.Message) -> list[protocol.BlobData]:
    blobs = message.blobs if isinstance(message, protocol.AddStage) else []
    # The master and the workers keep inline blobs in memory, so many small ones count as large.
    many = sum(len(blob.data or b"") for blob in blobs) > INLINE_TOTAL
    limit = INLINE_TOTAL // len(blobs) if many else INLINE_TOTAL
    return [blob for blob in blobs if len(blob.data or b"") > min(limit, INLINE_BLOB)]


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        yield block
