"""One slot: its task process, if it has one now, and the attempt that it runs."""

import asyncio
import os
import re
import socket
import time
from collections import deque
from subprocess import Popen
from typing import Protocol

import msgspec
from msgspec import msgpack

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.protocol import WireReport
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.cluster.worker.ipc import (
    MESSAGE_LENGTH,
    FromTask,
    SharedPage,
    SlotSettings,
    framed,
)
from nbmapreduce.core.seams.tasks import Failure

# A task that is told to stop has this long to notice. Killing it costs a new process, and the
# half second that it takes to import pyarrow.
STOP_GRACE = 0.25
LOG_READ, LAST_WORDS = 65536, 2000  # of a dead process's output, how much to read and to show

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "RAYON")
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONFAULTHANDLER": "1",
    **{f"{library}_NUM_THREADS": "1" for library in _THREAD_POOLS},
    "VECLIB_MAXIMUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "ARROW_IO_THREADS": "1",
    "MPLBACKEND": "agg",  # the notebook's backend needs its kernel
}
# Arrow's own allocator keeps what a spill has freed, and is no faster on one thread.
_DEFAULTS = {"ARROW_DEFAULT_MEMORY_POOL": "system"}
_PACKAGE = re.escape(os.path.dirname(os.path.dirname(processes.__file__)) + os.sep)
# A frame of the framework's in a traceback, with any source lines under it.
_OWN_FRAME = re.compile(rf'^  File "({_PACKAGE}|<frozen runpy>).*(\n    .*)*', re.MULTILINE)
_decode = msgpack.Decoder(FromTask).decode


class Owner(Protocol):
    def slot_progressed(self, message: protocol.Progressed) -> None: ...

    def slot_ended(self, attempt: int, report: WireReport | None, seconds: float) -> None:
        """Without a report if it was stopped. The slot is free or restarting by now."""

    def slot_ready(self) -> None:
        """Its process has started, or has ended and left room for another."""

    def slot_cannot_start(self, failure: Failure) -> None: ...


class _Pipe(asyncio.BufferedProtocol):
    """A plain `Protocol` would have asyncio map and unmap 256 KB for each message."""

    def __init__(self, slot: "Slot") -> None:
        self.slot: Slot | None = slot
        self.transport: asyncio.WriteTransport | None = None
        self._buffer, self._landing = bytearray(), memoryview(bytearray(65536))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._landing

    def buffer_updated(self, nbytes: int) -> None:
        buffer, header = self._buffer, MESSAGE_LENGTH.size
        buffer += self._landing[:nbytes]
        while self.slot and len(buffer) >= header:
            end = header + MESSAGE_LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            message = _decode(buffer[header:end])
            del buffer[:end]
            self.slot.heard(message)


class Slot:
    """Room for one task at a time: the worker's end of one task process."""

    def __init__(self, settings: WorkerSettings, number: int, outputs: str, owner: Owner) -> None:
        prefix = f"slot-{number}"
        self._settings = SlotSettings(
            settings,
            page=os.path.join(settings.folder, f"{prefix}.page"),
            log=os.path.join(settings.folder, f"{prefix}.log"),
            outputs=outputs,
            spills=os.path.join(outputs, f"{prefix}-spills"),
        )
        self._page = SharedPage(self._settings.page)
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self.process: Popen[bytes] | None = None
        self.attempt: int | None = None
        self.blobs: set[str] = set()  # those that the process holds: its latest attempt's
        self._pipe = _Pipe(self)
        self._ready = self.stopping = self._working = self._unwanted = False
        self.free_since = 0.0
        self._began, self._slowdown = 0.0, 1.0
        self._held: deque[tuple[float, protocol.Progressed | protocol.Ended]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def free(self) -> bool:
        return self._ready and self.attempt is None

    @property
    def starting(self) -> bool:
        return self.process is not None and not self._ready

    def end_process(self) -> None:
        self._ready, self._unwanted = False, True
        self.kill()

    def start_process(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs, open(self._settings.log, "ab") as log:
            log.truncate(0)
            child = self.process = processes.spawn(
                "nbmapreduce.cluster.worker.task_process",
                msgspec.json.encode(self._settings),
                theirs,
                _DEFAULTS | os.environ | _ENVIRONMENT,
                log,
            )
        self._note = processes.note_child(self._settings.worker.folder, child.pid)
        pipe = self._pipe = _Pipe(self)
        self._opening = self._loop.create_task(
            self._loop.create_connection(lambda: pipe, sock=ours)
        )
        processes.when_ended(child, lambda _: self._loop.call_soon_threadsafe(self._died, child))

    def run(self, assignment: protocol.Assign, slowdown: float) -> None:
        self.attempt, self._working = assignment.attempt, True
        self._began, self._slowdown = time.monotonic(), slowdown
        self._page.clear()
        if self._pipe.transport and not self._pipe.transport.is_closing():
            self._pipe.transport.write(framed(assignment))

    def stop(self) -> None:
        if self.stopping:
            return
        self.stopping = True
        self._cancel_timer()
        if self._working:
            self._page.ask_to_stop()
            self._timer = self._loop.call_later(STOP_GRACE, self.kill)
        else:
            self._finish(None)

    def kill(self) -> None:
        if self.process and self.process.returncode is None:
            self._pipe.slot = None  # a report now would make a dying process look free
            processes.kill_family(self.process.pid)

    def heard(self, message: FromTask) -> None:
        if isinstance(message, protocol.Beat):
            self._ready, self.free_since = True, time.monotonic()
            self._owner.slot_ready()
            return
        if isinstance(message, protocol.Ended):
            self._working = False
        if self.stopping:
            if not self._working:
                self._finish(None)
        elif self._slowdown == 1:
            self._pass_on(message)
        else:
            # Holding each message back stretches the whole attempt, its progress included.
            self._held.append(
                (self._began + (time.monotonic() - self._began) * self._slowdown, message)
            )
            if len(self._held) == 1:
                self._release()

    def _release(self) -> None:
        while self._held and self._held[0][0] <= time.monotonic():
            self._pass_on(self._held.popleft()[1])
        if self._held:
            self._timer = self._loop.call_later(self._held[0][0] - time.monotonic(), self._release)

    def _pass_on(self, message: protocol.Progressed | protocol.Ended) -> None:
        if isinstance(message, protocol.Ended):
            self._finish(message.report)
        elif message.attempt == self.attempt:
            self._owner.slot_progressed(message)

    def _finish(self, report: WireReport | None) -> None:
        assert self.attempt is not None
        attempt, self.attempt, self.stopping, self._working = self.attempt, None, False, False
        self._cancel_timer()
        self.free_since = time.monotonic()
        self._owner.slot_ended(attempt, report, self.free_since - self._began)

    def _cancel_timer(self) -> None:
        self._held.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _died(self, child: Popen[bytes]) -> None:
        processes.kill_family(child.pid, reaped=True)
        processes.hang_up(child)
        self._note.unlink(missing_ok=True)
        self._pipe.slot = None
        if self._pipe.transport:
            self._pipe.transport.abort()
        processes.remove_folders(self._settings.spills)
        was_ready, self._ready, self.process, self.blobs = self._ready, False, None, set()
        if self._unwanted:
            self._unwanted = False
            self._owner.slot_ready()
            return
        failure = Failure("crash", self._obituary(child), suspect=self._page.suspect())
        if not was_ready:  # the next one starts when there is work, so that this cannot spin
            self._owner.slot_cannot_start(failure)
            return
        self.start_process()
        if self._working:
            self._finish(None if self.stopping else WireReport(failure))

    def _obituary(self, child: Popen[bytes]) -> str:
        with open(self._settings.log, "rb") as log:
            last_words = log.read(LOG_READ).decode(errors="replace")
        last_words = _OWN_FRAME.sub("", last_words.partition("\nExtension modules:")[0])
        shown = [f"    {line}" for line in last_words[:LAST_WORDS].splitlines() if line]
        status = processes.describe_exit(child.returncode)
        text = f"The task's process on {self._settings.worker.name} died with {status}."
        return "\n".join([text, *shown])
