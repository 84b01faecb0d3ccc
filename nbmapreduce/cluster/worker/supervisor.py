"""A worker's attempts: those that wait, those in a slot, and the outputs that they left."""

import asyncio
import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, takewhile
from typing import BinaryIO

from msgspec.structs import replace

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.outputs import output_path
from nbmapreduce.cluster.transport.protocol import WireReport
from nbmapreduce.cluster.worker.pool import ProcessPool
from nbmapreduce.cluster.worker.slot import Owner, Slot, may_go_ahead, sharing_key
from nbmapreduce.core.seams.tasks import Failure

AMPLE_QUEUE = 16  # with more than this waiting per slot, reports may linger to share a frame
# Only brief tasks queue deeper than this per slot, and the rest of them are sent ahead.
KEPT_IN_QUEUE = 2


class Supervisor:
    """Runs the attempts that the master assigns, each in one of the worker's slots."""

    def __init__(
        self,
        name: str,
        folder: str,
        http: Http,
        send: Callable[[protocol.Message, bool], None],
        make_slots: Callable[[Owner], list[Slot]],
        masters_blobs: str | None = None,  # their folder, if it is on this machine
    ) -> None:
        """`send` takes a message for the master, and whether the master is waiting for it."""
        self._folder, self._http, self._send = folder, http, send
        self._name, self._masters_blobs = name, masters_blobs
        self._slowdown = 1.0
        self._download_failed = False
        self.queue: dict[int, protocol.Assign] = {}
        self.outputs: dict[int, WireReport] = {}  # kept, in case the master misses the report
        self.blobs: dict[str, protocol.BlobData] = {}  # a large one's `file` is its path here
        self.downloads: dict[str, asyncio.Task[None]] = {}
        self.slots = make_slots(self)
        self.pool = ProcessPool(self.slots, self._without_slot)

    def obey(self, message: protocol.Message) -> None:
        """Call `fill_slots` after the last of a batch."""
        match message:
            case protocol.Assign():
                for blob in message.blobs:
                    self._add_blob(blob)
                self.queue[message.attempt] = message
            case protocol.Drop():
                self._drop(message.attempts)
            case protocol.Revoke():
                self._take_back([message.attempt])
                if self.queue.pop(message.attempt, None):
                    self._send(protocol.Returned(message.attempt), True)
            case protocol.DropBlobs():
                self._drop_blobs(message.blobs)
            case protocol.Slow():
                self._slowdown = message.factor
                self._take_back()
            case protocol.WorkerWelcome():
                self._catch_up(message)

    def fill_slots(self) -> None:
        for slot in self.slots:
            if slot.ahead and not slot.runs:  # they came too late for its process to go on
                slot.take_back()
        self._start_queued()
        if any(slot.ahead for slot in self.slots) and any(slot.free for slot in self.slots):
            self._take_back()
            self._start_queued()
        if (spare := len(self.queue) // len(self.slots) - KEPT_IN_QUEUE) > 0:
            for slot in self.slots:
                self._send_ahead(slot, spare)
        self.pool.meet_demand()

    def _start_queued(self) -> None:
        for slot in self.slots:
            if self.queue and slot.has_room and (assignment := self._next_for(slot)):
                taken = self._take(assignment, slot)
                slot.blobs = set(assignment.needs)
                slot.run(taken, self._slowdown)
                self._send(protocol.Started(assignment.attempt, time.time()), False)

    def _send_ahead(self, slot: Slot, most: int) -> None:
        def fits(each: protocol.Assign) -> bool:
            return each.spec.stage == slot.leads and may_go_ahead(each) and self._has_blobs(each)

        room = min(slot.room_ahead, most) if self._slowdown == 1 else 0
        taken = []
        for assignment in [*takewhile(fits, islice(self.queue.values(), room))]:
            slot.blobs.intersection_update(assignment.needs)  # whichever of them it runs
            taken.append(self._take(assignment, slot))
        if taken:
            slot.send_ahead(taken)

    def _take(self, assignment: protocol.Assign, slot: Slot) -> protocol.Assign:
        """Out of the queue, with the blobs that the slot's process lacks."""
        del self.queue[assignment.attempt]
        unsent = [self.blobs[each] for each in assignment.needs if each not in slot.blobs]
        return replace(assignment, blobs=unsent)

    def _take_back(self, attempts: list[int] | None = None) -> None:
        """What was sent ahead to the slots that have any of these attempts, or to all."""
        for slot in self.slots:
            if slot.ahead and (
                attempts is None or any(a in slot.ahead or a in slot.runs for a in attempts)
            ):
                slot.take_back()

    def _has_blobs(self, assignment: protocol.Assign) -> bool:
        return all(blob in self.blobs for blob in assignment.needs)

    def open_output(self, attempt: int) -> BinaryIO:
        if (report := self.outputs.get(attempt)) and report.output is not None:
            return io.BytesIO(report.output)
        return open(output_path(self._folder, attempt), "rb")

    def _next_for(self, slot: Slot) -> protocol.Assign | None:
        for each in self.queue.values():
            home = self._home_of(each)
            if (home is slot if home else slot.free) and self._has_blobs(each):
                return each
            is_foreign = slot.shared_by and each.spec.job != slot.shared_by[0]
            if is_foreign and slot.runs and len(self.slots) == 1:
                break  # another job's task has its turn when the calls have ended
        return None

    def _home_of(self, assignment: protocol.Assign) -> Slot | None:
        """The slot that it must share, or that keeps the pace of its stage's calls."""
        key = sharing_key(assignment)
        return (
            next((s for s in self.slots if s.shared_by == key and s.process), None) if key else None
        )

    def _without_slot(self) -> int:
        """How many more slots the queue could use."""
        homeless = (each for each in self.queue.values() if not self._home_of(each))
        ahead = sum(len(slot.ahead) for slot in self.slots)
        return len({sharing_key(each) or each.attempt for each in homeless}) + ahead

    def _catch_up(self, welcome: protocol.WorkerWelcome) -> None:
        self._take_back()
        # One that is stopping will never report, and a restarted master may not remember why.
        running = {a for slot in self.slots for a, run in slot.runs.items() if not run.stopping}
        known = {*self.queue, *running, *self.outputs}
        self._drop([*known.difference(welcome.attempts, welcome.outputs)])
        for attempt in welcome.attempts:
            if attempt in self.outputs:
                self._send(protocol.Ended(attempt, self.outputs[attempt]), True)
            elif attempt in running:
                self._send(protocol.Started(attempt, time.time()), True)
            elif attempt not in known:
                self._send(protocol.Returned(attempt), True)

    def _drop(self, attempts: list[int]) -> None:
        self._take_back(attempts)
        for attempt in attempts:
            self.queue.pop(attempt, None)
        for attempt in attempts:
            if (report := self.outputs.pop(attempt, None)) and report.output is None:
                _remove(output_path(self._folder, attempt))
            for slot in self.slots:
                if attempt in slot.runs:
                    slot.stop(attempt)

    def _add_blob(self, blob: protocol.BlobData) -> None:
        if blob.file is None:
            self.blobs[blob.id] = blob
        elif blob.id not in self.blobs and blob.id not in self.downloads:
            self.downloads[blob.id] = asyncio.ensure_future(self._download(blob))

    def _copy_blob(self, name: str | None, path: str) -> None:
        """With a link, a machine has one copy in memory however many workers map it."""
        if self._masters_blobs:
            with suppress(OSError):  # it is on another disk
                os.link(f"{self._masters_blobs}/{name}", path)
                return
        self._http.download(f"/blobs/{name}", path)

    async def _download(self, blob: protocol.BlobData) -> None:
        path = os.path.join(self._folder, f"{blob.file}.blob")
        trouble = None
        try:
            await asyncio.to_thread(self._copy_blob, blob.file, path)
        except OSError as error:
            trouble = error
        if self.downloads.get(blob.id) is not asyncio.current_task():  # dropped meanwhile
            _remove(path)
            return
        del self.downloads[blob.id]
        if trouble is None:
            self.blobs[blob.id] = protocol.BlobData(blob.id, file=path)
            self.fill_slots()
            return
        self._download_failed = True
        self._send(protocol.BlobMissing(blob.id), True)
        text = f"{self._name} could not copy the job's data into {self._folder}: {trouble}"
        failure = Failure("lost" if isinstance(trouble, ConnectionError) else "io", text)
        for assignment in [*self.queue.values()]:
            if blob.id in assignment.needs:
                self._fail_queued(assignment.attempt, failure)

    def refuse_incomplete(self) -> None:
        """Hand back what was assigned before the master heard that a download had failed."""
        for assignment in [*self.queue.values()] if self._download_failed else ():
            if any(b not in self.blobs and b not in self.downloads for b in assignment.needs):
                del self.queue[assignment.attempt]
                self._send(protocol.Returned(assignment.attempt), True)

    def _drop_blobs(self, blob_ids: list[str]) -> None:
        for slot in self.slots:  # if one comes again, its file will have another name
            slot.blobs.difference_update(blob_ids)
        for blob_id in blob_ids:
            self.downloads.pop(blob_id, None)
            if (blob := self.blobs.pop(blob_id, None)) and blob.file:
                _remove(blob.file)

    def _fail_queued(self, attempt: int, failure: Failure) -> None:
        del self.queue[attempt]
        self._send(protocol.Ended(attempt, WireReport(failure)), True)

    # What the slots report

    def slot_began(self, message: protocol.Started) -> None:
        self._send(message, False)

    def slot_returned(self, assignments: list[protocol.Assign]) -> None:
        self.queue = {each.attempt: each for each in assignments} | self.queue

    def slot_progressed(self, message: protocol.Progressed) -> None:
        self._send(message, False)

    def slot_ended(self, attempt: int, report: WireReport | None, seconds: float) -> None:
        if report and report.failure is None:
            self.outputs[attempt] = report
        else:
            _remove(output_path(self._folder, attempt))
        if not all(slot.is_stocked for slot in self.slots):
            self.fill_slots()  # first, so that the slot works while the master reads the report
        if report:
            waiting = len(self.queue) + sum(len(slot.ahead) for slot in self.slots)
            running_low = waiting <= AMPLE_QUEUE * len(self.slots)
            self._send(protocol.Ended(attempt, report, seconds), running_low)

    def slot_ready(self) -> None:
        self.fill_slots()

    def slot_cannot_start(self, failure: Failure) -> None:
        if self.queue:
            self._fail_queued(next(iter(self.queue)), replace(failure, suspect=None))
        self.fill_slots()


def _remove(path: str) -> None:
    with suppress(OSError):  # Windows refuses while a reader has it open; the folder goes later
        os.remove(path)
