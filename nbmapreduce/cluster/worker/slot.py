"""One slot: its task process, if it has one now, and the attempts that it runs."""

import asyncio
import dataclasses
import os
import re
import socket
import time
from collections import deque
from contextlib import suppress
from subprocess import Popen
from typing import Protocol

import msgspec
from msgspec import msgpack

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.channel import Receiving
from nbmapreduce.cluster.transport.framing import framed
from nbmapreduce.cluster.transport.protocol import WireReport
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.cluster.worker.ipc import (
    Ahead,
    FromTask,
    SharedPage,
    SlotSettings,
    StoodAside,
    ToTask,
)
from nbmapreduce.cluster.worker.tickets import MOST_AHEAD, Tickets
from nbmapreduce.core.seams.tasks import Failure

# A task that is told to stop has this long to notice. Killing it costs a new process, and the
# half second that it takes to import pyarrow.
STOP_GRACE = 0.25
# A process with many tasks at hand is heard this seldom, since each waking interrupts it.
HEARING_PAUSE = 0.002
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
    def slot_began(self, message: protocol.Started) -> None:
        """For an attempt that was sent ahead."""

    def slot_returned(self, assignments: list[protocol.Assign]) -> None:
        """They were sent ahead, and will not begin."""

    def slot_progressed(self, message: protocol.Progressed) -> None: ...

    def slot_ended(self, attempt: int, report: WireReport | None, seconds: float) -> None:
        """Without a report if it was stopped. The slot is free or restarting by now."""

    def slot_ready(self) -> None:
        """Its process has started or ended, or its task has stood aside."""

    def slot_cannot_start(self, failure: Failure) -> None: ...


class _Pipe(Receiving):
    def __init__(self, slot: "Slot", own_end: socket.socket | None = None) -> None:
        """With `own_end`, what a process said before it died is read from there."""
        super().__init__()
        self._own_end = own_end
        self.slot: Slot | None = slot

    def received(self) -> None:
        self._hear()
        if self.slot and self.transport and self.slot.is_stocked:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(HEARING_PAUSE, self.transport.resume_reading)

    def connection_lost(self, error: Exception | None) -> None:
        self.hear_the_rest()  # after a failed write, asyncio closes the socket unread

    def hear_the_rest(self) -> None:
        """Of a process that has died, which shows in which task it did."""
        with suppress(OSError):
            while self._own_end and (data := self._own_end.recv(65536)):
                self.arrived.extend(data)
        self._hear()

    def _hear(self) -> None:
        for frame in self.arrived.frames():
            if self.slot:
                self.slot.heard(_decode(frame))


@dataclasses.dataclass
class _Run:
    attempt: int
    began: float
    slowdown: float
    working: bool = True
    stopping: bool = False
    is_aside: bool = False
    held: deque[tuple[float, protocol.Progressed | protocol.Ended]] = dataclasses.field(
        default_factory=deque
    )
    timer: asyncio.TimerHandle | None = None

    def cancel_timer(self) -> None:
        self.held.clear()
        if self.timer:
            self.timer.cancel()
            self.timer = None


def sharing_key(assignment: protocol.Assign) -> tuple[str, str] | None:
    """Attempts with the same one wait for their slow calls in the same slot."""
    return (assignment.spec.job, assignment.spec.stage) if assignment.waits else None


def may_go_ahead(assignment: protocol.Assign) -> bool:
    """A careful attempt marks its records in the page, which the worker must then clear."""
    return not (assignment.waits or assignment.spec.careful)


class Slot:
    """The worker's end of one task process. It has one task, and any that have stood aside."""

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
        self._tickets = Tickets(self._settings.tickets)
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self.process: Popen[bytes] | None = None
        self.runs: dict[int, _Run] = {}  # by attempt
        self.ahead: dict[int, protocol.Assign] = {}  # sent to the process, and not seen to begin
        self.leads: str | None = None  # the stage whose attempts may be sent ahead
        self.shared_by: tuple[str, str] | None = None  # see `sharing_key`
        self.blobs: set[str] = set()  # those that the process holds: its latest attempt's
        self._pipe = _Pipe(self)
        self._ready = self._unwanted = False
        self.free_since = 0.0

    @property
    def free(self) -> bool:
        return self._ready and not self.runs

    @property
    def has_room(self) -> bool:
        """For one more of the attempts that share it."""
        is_alive = self._ready and self._pipe.slot is not None
        return is_alive and all(run.is_aside and not run.stopping for run in self.runs.values())

    @property
    def is_stocked(self) -> bool:
        """Its process has enough at hand to need nothing from the worker for a while."""
        return bool(self.runs) and len(self.ahead) >= MOST_AHEAD // 2

    @property
    def room_ahead(self) -> int:
        """For attempts of the stage that it `leads`. They are sent in batches."""
        is_working = self.runs and self._ready and self._pipe.slot is not None
        return MOST_AHEAD - len(self.ahead) if is_working and not self.is_stocked else 0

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
        pipe = self._pipe = _Pipe(self, ours if self._tickets.usable else None)
        self._opening = self._loop.create_task(
            self._loop.create_connection(lambda: pipe, sock=ours)
        )
        processes.when_ended(child, lambda _: self._loop.call_soon_threadsafe(self._died, child))

    def run(self, assignment: protocol.Assign, slowdown: float) -> None:
        if not self.runs:
            self._page.clear()
        self.runs[assignment.attempt] = _Run(assignment.attempt, time.monotonic(), slowdown)
        self.shared_by = sharing_key(assignment)
        is_plain = slowdown == 1 and may_go_ahead(assignment) and self._tickets.usable
        self.leads = assignment.spec.stage if is_plain else None
        self._write(assignment)

    def send_ahead(self, assignments: list[protocol.Assign]) -> None:
        """The process goes from one to the next without waiting for the worker."""
        self.ahead |= {each.attempt: each for each in assignments}
        self._write(*map(Ahead, assignments))
        self._tickets.offer([each.attempt for each in assignments])

    def take_back(self) -> None:
        """Afterwards each attempt that was sent ahead is either among `runs` or returned."""
        if self.ahead:
            returned = [self.ahead.pop(attempt) for attempt in self._tickets.take(MOST_AHEAD)]
            for attempt in [*self.ahead]:
                self._began(protocol.Started(attempt, time.time()))
            self._owner.slot_returned(returned)

    def _began(self, message: protocol.Started) -> None:
        if self.ahead.pop(message.attempt, None):
            self.runs[message.attempt] = _Run(message.attempt, time.monotonic(), 1)
            self._owner.slot_began(message)

    def _write(self, *messages: ToTask) -> None:
        self._pipe.write(b"".join(map(framed, messages)))

    def stop(self, attempt: int) -> None:
        run = self.runs[attempt]
        if run.stopping:
            return
        run.stopping, self.leads = True, None
        run.cancel_timer()
        if not run.working:
            self._finish(run, None)
            return
        if self.shared_by:
            self._write(protocol.Drop([attempt]))
        elif attempt == next(reversed(self.runs)):  # any before it has ended, as yet unheard
            self._page.ask_to_stop(attempt)
        run.timer = self._loop.call_later(STOP_GRACE, self.kill)

    def kill(self) -> None:
        if self.process and self.process.returncode is None:
            self._pipe.slot = None  # a report now would make a dying process look free
            processes.kill_family(self.process.pid)

    def heard(self, message: FromTask) -> None:
        if isinstance(message, protocol.Beat):
            self._ready, self.free_since = True, time.monotonic()
            self._owner.slot_ready()
            return
        if isinstance(message, protocol.Started):
            self._began(message)
            return
        if (run := self.runs.get(message.attempt)) is None:
            return
        if isinstance(message, StoodAside):
            run.is_aside = True
            self._owner.slot_ready()
            return
        if isinstance(message, protocol.Ended):
            run.working = False
        if run.stopping:
            if not run.working:
                self._finish(run, None)
        elif run.slowdown == 1:
            self._pass_on(run, message)
        else:
            # Holding each message back stretches the whole attempt, its progress included.
            run.held.append((run.began + (time.monotonic() - run.began) * run.slowdown, message))
            if len(run.held) == 1:
                self._release(run)

    def _release(self, run: _Run) -> None:
        while run.held and run.held[0][0] <= time.monotonic():
            self._pass_on(run, run.held.popleft()[1])
        if run.held:
            run.timer = self._loop.call_later(run.held[0][0] - time.monotonic(), self._release, run)

    def _pass_on(self, run: _Run, message: protocol.Progressed | protocol.Ended) -> None:
        if isinstance(message, protocol.Ended):
            self._finish(run, message.report)
        else:
            self._owner.slot_progressed(message)

    def _finish(self, run: _Run, report: WireReport | None) -> None:
        del self.runs[run.attempt]
        run.cancel_timer()
        self.free_since = time.monotonic()
        self._owner.slot_ended(run.attempt, report, self.free_since - run.began)

    def _died(self, child: Popen[bytes]) -> None:
        processes.kill_family(child.pid, reaped=True)
        processes.hang_up(child)
        self._note.unlink(missing_ok=True)
        was_ready, self._ready = self._ready, False
        if self.runs:
            self._pipe.hear_the_rest()
        self.take_back()
        self._pipe.slot = None
        self._pipe.cut()
        processes.remove_folders(self._settings.spills)
        self.process, self.blobs = None, set()
        if self._unwanted:
            self._unwanted = False
            self._owner.slot_ready()
            return
        failure = Failure("crash", self._obituary(child), suspect=self._page.suspect())
        if not was_ready:  # the next one starts when there is work, so that this cannot spin
            self._owner.slot_cannot_start(failure)
            return
        self.start_process()
        working = [run for run in self.runs.values() if run.working]
        if any(run.stopping for run in working):
            failure = Failure("lost", "The task's process was ended to stop another task.")
        for run in working:
            self._finish(run, None if run.stopping else WireReport(failure))

    def _obituary(self, child: Popen[bytes]) -> str:
        with open(self._settings.log, "rb") as log:
            last_words = log.read(LOG_READ).decode(errors="replace")
        last_words = _OWN_FRAME.sub("", last_words.partition("\nExtension modules:")[0])
        shown = [f"    {line}" for line in last_words[:LAST_WORDS].splitlines() if line]
        status = processes.describe_exit(child.returncode)
        text = f"The task's process on {self._settings.worker.name} died with {status}."
        return "\n".join([text, *shown])
