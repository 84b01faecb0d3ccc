"""The only kind of process in a cluster that runs users' code."""

import gc
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import msgspec
from msgspec import msgpack, structs

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.framing import LENGTH, framed
from nbmapreduce.cluster.worker.host import SlotHost, Stopped
from nbmapreduce.cluster.worker.ipc import Ahead, SlotSettings, ToTask
from nbmapreduce.cluster.worker.tickets import Tickets
from nbmapreduce.core.seams.tasks import Failure, Printed, Report
from nbmapreduce.runtime.task import run_task, warm_up

NATIVE_OUTPUT = 8192  # bytes to show of what a task wrote past `sys.stdout` and `sys.stderr`
FULL_SWEEP_EVERY = 1000  # tasks


def run(host: SlotHost) -> protocol.WireReport:
    try:
        return packed(*host.attempt(run_task))
    except Stopped:
        return protocol.WireReport(Failure("lost", "The attempt was stopped."))
    except OSError as error:
        return protocol.WireReport(Failure("io", f"{error}."))


def native_output(log: str) -> list[Printed]:
    """What C code and child processes wrote. Emptying the log keeps it from growing."""
    if not os.fstat(2).st_size:
        return []
    with open(log, "r+b") as file:
        text = file.read(NATIVE_OUTPUT).decode(errors="replace")
        withheld = sum(1 for _ in file)
        file.truncate(0)
    return [Printed("stderr", text, withheld)]


def packed(report: Report, output: bytes | None = None) -> protocol.WireReport:
    travelling = protocol.WireReport(*structs.astuple(report))
    travelling.output = output
    if report.counters:
        plain = {str.__str__(name): total for name, total in report.counters.items()}
        travelling.counters, travelling.pickled_counters = {}, pickle.dumps(plain)
        travelling.shown_counters = {
            name.encode(errors="backslashreplace").decode(): _within_64_bits(total)
            for name, total in plain.items()
        }
    return travelling


def _within_64_bits(total: float) -> float:
    if isinstance(total, int) and total.bit_length() < 64:
        return int(total)
    return float(Decimal(total))  # which is infinite where `float(total)` would raise


class Sweeper:
    """Frees what tasks leave in cycles, such as a function and the values that it captured.

    The collector itself counts objects, not bytes, and in a task process it runs seldom.
    """

    def __init__(self) -> None:
        self._job, self._had_large = "", False
        self._tasks = 0

    def after(self, job: str, has_large: bool) -> None:
        self._tasks += 1
        # Large values outlive their task, so only a full collection, which is slow, finds them.
        full = (self._had_large and job != self._job) or self._tasks % FULL_SWEEP_EVERY == 0
        self._job, self._had_large = job, has_large
        gc.collect(2 if full else 1)


def leave() -> None:
    processes.kill_family(os.getpid())
    os._exit(0)


def _serve() -> None:
    pipe = processes.parent_pipe()
    settings = msgspec.json.decode(pipe.readline(), type=SlotSettings)
    processes.when_closed(pipe, leave)
    worker = processes.shared_socket()
    del sys.argv[1:]
    sending, own_pid = threading.Lock(), os.getpid()

    def end_if_forked() -> None:
        if os.getpid() != own_pid:  # a task forked, and its child came back here
            os._exit(0)

    def send(*messages: protocol.Message) -> None:
        end_if_forked()
        with sending:
            worker.sendall(b"".join(map(framed, messages)))

    host, sweeper, tickets = SlotHost(settings, send), Sweeper(), Tickets(settings.tickets)
    warm_up()
    gc.freeze()  # the libraries' objects need not be visited by every full collection
    send(protocol.Beat())
    beside: dict[int, SlotHost] = {}  # the attempts with slow calls, each in a thread

    def carry_out(own: SlotHost, assignment: protocol.Assign) -> list[int]:
        """Returns the attempt that the process goes on with, if one was sent ahead."""
        with _fatal():
            report = run(own)
            report.printed += native_output(settings.log)
            beside.pop(assignment.attempt, None)
            end_if_forked()
            claimed = [] if assignment.waits else tickets.take(1)
            # In this order, so that the worker never takes the slot for free.
            started = [protocol.Started(attempt, time.time()) for attempt in claimed]
            send(*started, protocol.Ended(assignment.attempt, report))
            sweeper.after(assignment.spec.job, own.has_large_blobs)
            return claimed

    incoming, decode = worker.makefile("rb"), msgpack.Decoder(ToTask).decode
    claimed: list[int] = []
    while header := incoming.read(LENGTH.size):
        message = decode(incoming.read(LENGTH.unpack(header)[0]))
        if isinstance(message, protocol.Drop):
            for dropped in filter(None, map(beside.get, message.attempts)):
                dropped.is_dropped = True
        elif isinstance(message, Ahead):
            if message.assignment.attempt in claimed:  # the worker has taken any other back
                claimed = carry_out(host.given(message.assignment), message.assignment)
        elif message.waits:
            own = beside[message.attempt] = host.given(message)
            threading.Thread(target=carry_out, args=(own, message), daemon=True).start()
        else:
            claimed = carry_out(host.given(message), message)
    leave()


def main() -> None:
    with _fatal():
        _serve()


@contextmanager
def _fatal() -> Iterator[None]:
    try:
        yield
    except BaseException:  # a normal exit would wait for any thread that a task left running
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
