"""The real supervisor and the real client mirror, over make-believe tasks.

A task's output is its ancestry: which run of each random task it was made from. An answer is
right if all of it agrees on that.
"""

import zlib

from msgspec import msgpack

from nbmapreduce.cluster.client.mirror import JobMirror, Mirror
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.worker.supervisor import Supervisor
from nbmapreduce.core.errors import JobCancelled
from nbmapreduce.core.seams.events import AttemptEnded
from nbmapreduce.core.seams.stages import Blob, JobSettings, Link, Stage, TaskFailed, TaskInput
from nbmapreduce.core.seams.tasks import Failure, Progress
from tests.cluster.simulation.network import Peer


def merge(ancestry, more):
    for task, run in more.items():
        assert ancestry.setdefault(task, run) == run, f"two runs of {task} were mixed"


def checksum(ancestry):
    return zlib.crc32(repr(sorted(ancestry.items())).encode())


class Slot:
    def __init__(self, worker, owner):
        self.worker, self.owner, self.world = worker, owner, worker.world
        self.process, self.attempt, self.blobs, self.stopping = True, None, set(), False
        self.ahead, self.leads = {}, None

    @property
    def free(self):
        return self.attempt is None

    has_room, shared_by, is_stocked = free, None, False

    @property
    def runs(self):
        return {} if self.free else {self.attempt: self}

    @property
    def room_ahead(self):
        return 0 if self.free else 4 - len(self.ahead)

    def send_ahead(self, assignments):
        self.ahead |= {each.attempt: each for each in assignments}

    def take_back(self):
        returned, self.ahead = [*self.ahead.values()], {}
        self.owner.slot_returned(returned)

    def run(self, assignment, slowdown):
        self.attempt, self.leads = assignment.attempt, assignment.spec.stage
        seconds = self.seconds = self.world.random.choice([0.001, 0.05, 0.3, 1.0]) * slowdown
        self.world.clock.after(seconds / 2, self._read, assignment, seconds / 2)

    def stop(self, attempt):
        self.world.clock.after(0.01, self._finish, self.attempt, None)
        self.stopping, self.leads = True, None

    def _read(self, assignment, remaining):
        if self.attempt != assignment.attempt or not self.worker.alive:
            return
        self.owner.slot_progressed(protocol.Progressed(self.attempt, Progress(0.5)))
        report = self._compute(assignment)
        self.world.clock.after(remaining, self._finish, self.attempt, report)

    def _compute(self, assignment):
        world, spec = self.world, assignment.spec
        ancestry = {}
        for encoded in assignment.inputs.values():
            sources = msgpack.decode(encoded, type=protocol.Sources)
            for index, (location, output) in enumerate(sources.outputs, sources.first):
                found = world.fetch(sources.locations[location], output)
                if found is None:
                    return protocol.WireReport(Failure("lost", "gone", lost=(sources.stage, index)))
                merge(ancestry, found)
        if spec.argument == b"raises":
            return protocol.WireReport(Failure("user", "raised"))
        if world.is_faulty and spec.attempt < 2 and world.random.random() < 0.03:
            return protocol.WireReport(Failure(world.random.choice(["crash", "io"]), "bad luck"))
        ancestry[spec.stage, spec.index] = assignment.attempt if spec.argument == b"random" else 0
        self.worker.files[assignment.attempt] = ancestry
        return protocol.WireReport(checksum=checksum(ancestry))

    def _finish(self, attempt, report):
        if self.attempt == attempt and self.worker.alive:
            stopped, self.attempt, self.stopping = self.stopping, None, False
            seconds = self.seconds
            if self.ahead and self.world.random.random() < 0.9:  # or the tickets came too late
                self.run(self.ahead.pop(next(iter(self.ahead))), 1)
                self.owner.slot_began(protocol.Started(self.attempt, self.world.clock.now))
            self.owner.slot_ended(attempt, None if stopped else report, seconds)


class Worker(Peer):
    role = "worker"

    def __init__(self, world, name):
        super().__init__(world, name)
        self.life = f"life-{world.random.getrandbits(48)}"
        self.location = protocol.OutputLocation(name, self.life)
        self.rack, slots = f"rack-{world.random.randrange(3)}", world.random.choice([1, 1, 2])
        self.files = {}
        self.supervisor = Supervisor(
            name,
            "no-such-folder",
            None,
            lambda message, now: self.send([message]),
            lambda owner: [Slot(self, owner) for _ in range(slots)],
        )

    def hello(self):
        slots, blobs = len(self.supervisor.slots), [*self.supervisor.blobs]
        return protocol.WorkerHello(
            self.name, self.life, self.name, self.rack, slots, 1, 1, self.location, blobs, {}
        )

    def received(self, messages):
        for message in messages:
            self.supervisor.obey(message)
        self.supervisor.refuse_incomplete()
        self.supervisor.fill_slots()

    def holds_nothing(self):
        supervisor = self.supervisor
        idle = all(slot.free and not slot.ahead for slot in supervisor.slots)
        return idle and not (supervisor.outputs or supervisor.blobs or supervisor.queue)


class Notebook(Peer):
    role = "client"

    def __init__(self, world, name, jobs):
        super().__init__(world, name)
        self.stages = []
        self.mirror = Mirror(lambda stage: None)
        self.unfinished = jobs
        self.outcomes = []
        for number in range(jobs):
            world.clock.after(world.random.uniform(0, 4), Driver, self, f"{name}-job-{number}")

    def hello(self):
        return protocol.ClientHello(self.name, {})

    def received(self, messages):
        for message in messages:
            if not isinstance(message, protocol.Workers):
                self.mirror.hear(message)
        self.flush()

    def disconnected(self):
        self.mirror.disconnected()

    def flush(self):
        self.send([*self.mirror.outgoing])
        self.mirror.outgoing.clear()

    def job_ended(self, outcome):
        self.outcomes.append(outcome)
        self.unfinished -= 1
        if not self.unfinished:
            self.world.random.shuffle(self.stages)
            for stage in self.stages:
                self.mirror.collected(stage.id)
        self.flush()

    def new_stage(self, sources):
        random = self.world.random
        links, count = [], 0
        if sources and random.random() < 0.6:  # a shuffle, or a join
            count = random.randint(1, self.world.width)
            links = [Link(source, True, 0, count) for source in sources]
        else:  # a narrow step, or a union
            for source in sources:
                links.append(Link(source, False, count, len(source.tasks)))
                count += len(source.tasks)
        kind = random.choices([b"plain", b"random", b"raises"], [20, 10, 1])[0]
        tasks = tuple(
            TaskInput(
                kind if kind != b"raises" or index == 0 else b"plain",
                blobs=(Blob.of(b"%d" % random.randrange(6)),),
                chunks=() if sources or random.random() < 0.5 else (str(random.randrange(9)),),
            )
            for index in range(count or random.randint(1, self.world.width))
        )
        name = f"{self.name}-stage-{len(self.stages)}"
        keep = random.random() < 0.3
        self.stages.append(Stage(name, Blob.of(kind), (), tasks, tuple(links), keep, id=name))
        return self.stages[-1]


class Driver:
    """Runs one job as the API's driver does: wait, read, and start again if the epoch changes."""

    def __init__(self, notebook, name):
        self.notebook, self.mirror, self.world = notebook, notebook.mirror, notebook.world
        random = self.world.random
        for _ in range(random.randint(1, 4)):
            known = notebook.stages[-4:]
            self.stage = notebook.new_stage(
                random.sample(known, min(len(known), random.randint(0, 2)))
            )
        if random.random() < 0.15:
            self.stage = random.choice(notebook.stages)
        self.accepted = {}
        self.streams = random.random() < 0.5
        self.job = JobMirror(JobSettings(name, name, b""), self._note)
        self.results, self.epoch, self.ended = {}, 0, False
        self.mirror.open(self.job)
        self.mirror.request(self.job, self.stage, range(len(self.stage.tasks)))
        if random.random() < 0.1:
            self.world.clock.after(random.uniform(0, 2), self._end, "cancelled")
        if random.random() < 0.2:
            self.world.clock.after(random.uniform(0, 3), self._release)
        self._step()

    def _note(self, event):
        if isinstance(event, AttemptEnded) and event.outcome == "accepted":
            self.accepted[event.stage, event.task] = event.report.checksum

    def _release(self):
        if self.notebook.unfinished:
            self.mirror.release(self.world.random.choice(self.notebook.stages))
            self.notebook.flush()

    def _step(self):
        job, stage = self.job, self.stage
        if self.ended:
            return
        if job.error:
            if not isinstance(job.error, TaskFailed):
                raise job.error
            self._end("raised" if job.error.failure.kind == "user" else "gave up")
            return
        if job.epoch != self.epoch:
            self.results, self.epoch = {}, job.epoch
        missing = [task for task in range(len(stage.tasks)) if task not in self.results]
        if not missing:
            self._check_answer()
            self._end("succeeded")
            return
        if ready := job.ready.get((stage.id, missing[0])):
            job.read[stage.id, missing[0]] = ready.checksum
            if (found := self.world.fetch(ready.location, ready.output)) is None:
                self.mirror.unreadable(job, ready)
            else:
                self.results[missing[0]] = found
            self._soon()
        else:
            self.mirror.wait(job, stage, missing[:1] if self.streams else missing, self._soon)
        self.notebook.flush()

    def _soon(self):
        self.world.clock.after(
            self.world.random.choice([0, 0.001, 1 / self.world.width]), self._step
        )

    def _check_answer(self):
        whole = {}
        for task, ancestry in self.results.items():
            assert (self.stage.id, task) in ancestry
            merge(whole, ancestry)
        if self.world.jobs == 1:  # otherwise another job may have done, and counted, some tasks
            assert set(whole) <= set(self.accepted), "a task's counters never arrived"

    def _end(self, outcome):
        if not self.ended:
            self.ended = True
            self.mirror.close(self.job, JobCancelled(), protocol.CloseJob(self.job.settings.id))
            self.notebook.job_ended(outcome)
