"""Everything that the master knows, and the commands that its current event has produced."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct, msgpack

from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.cluster.master.rows import Attempt, Blob, Client, JobRow, Stage, Task, Tracker
from nbmapreduce.cluster.transport.protocol import Message, Note, StageSpec


class Commands(Struct):
    """What the shell is to do."""

    to_workers: dict[str, list[Message]] = {}
    to_clients: dict[str, list[Message]] = {}
    awaited: set[str] = set()  # clients whose messages should not linger
    lost_workers: list[str] = []
    lost_clients: list[str] = []
    unused_files: list[str] = []


class MasterState:
    def __init__(self, relations: Relations, now: float) -> None:
        self.relations = relations
        self.changed = relations.changed
        self.now = now
        self.commands = Commands()
        self.holders: Callable[[str], Sequence[str]] = lambda chunk: ()
        self.clients: dict[str, Client] = {}
        self.jobs: dict[str, JobRow] = {}  # open ones
        self.stages: dict[str, Stage] = {}
        self.attempts: dict[int, Attempt] = {}  # live ones
        self.trackers: dict[str, Tracker] = {}  # live ones
        self.blobs: dict[str, Blob] = {}
        # Trackers by what they could take or give.
        self.idle: dict[Tracker, None] = {}
        self.roomy: dict[Tracker, None] = {}
        self.backlogged: dict[Tracker, None] = {}
        self.revoking: dict[Attempt, None] = {}
        self.gathering: dict[Stage, None] = {}  # those with slow calls that have ready tasks
        self.roster_changed = False
        self.closed_jobs = 0  # since the history was last pruned
        # Starting from the clock keeps ids unique even if the checkpoint is lost.
        (newest,) = relations.db.execute("SELECT max(id) FROM task_attempt").fetchone()
        self.serial: int = max(newest or 0, int(now * 1e6))
        self._restore()

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def client(self, client_id: str) -> Client:
        if client_id not in self.clients:
            self.clients[client_id] = Client(client_id, heard=self.now)
        return self.clients[client_id]

    def tell_worker(self, tracker: Tracker, message: Message) -> None:
        if tracker.connected:
            self.commands.to_workers.setdefault(tracker.name, []).append(message)

    def tell_client(self, client_id: str, message: Message, awaited: bool = False) -> None:
        if self.clients[client_id].connected:
            self.commands.to_clients.setdefault(client_id, []).append(message)
            if awaited:
                self.commands.awaited.add(client_id)

    def notice(self, text: str, jobs: Iterable[JobRow]) -> None:
        for job in jobs:
            self.tell_client(job.client, Note(job.id, text))

    def index_stage(self, stage: Stage, spec: StageSpec, members: list[Task]) -> None:
        stage.spec, stage.members = spec, members
        self.stages[stage.id] = self.client(stage.client).stages[stage.id] = stage
        for task, task_input in zip(members, spec.tasks, strict=True):
            task.of, task.input = stage, task_input
        for position, link in enumerate(spec.links):
            source = self.stages[link.source]
            source.consumers.setdefault(stage, []).append(link)
            for task in members[link.readers.start : link.readers.stop]:
                task.links.append((position, link, source))
        for blob_id in blobs_of(spec):
            self.blobs[blob_id].stages += 1

    def index_attempt(self, attempt: Attempt, task: Task, job: JobRow) -> None:
        attempt.of, attempt.payer, attempt.assigned = task, job, self.now
        tracker = self.trackers[attempt.tracker]
        self.attempts[attempt.id] = tracker.attempts[attempt.id] = attempt
        task.live.append(attempt)
        if task.of.spec.waiting_tasks:
            tracker.guests += bool(task.of.together)
            task.of.together[attempt] = None
        job.load += 1
        self.clients[job.client].load += 1
        self.recount(tracker)

    def unindex_attempt(self, attempt: Attempt) -> None:
        tracker = self.trackers[attempt.tracker]
        del self.attempts[attempt.id], tracker.attempts[attempt.id]
        self.revoking.pop(attempt, None)
        attempt.of.live.remove(attempt)
        if attempt in (together := attempt.of.of.together):
            del together[attempt]
            tracker.guests -= bool(together)
        attempt.payer.load -= 1
        self.clients[attempt.payer.client].load -= 1
        self.recount(tracker)

    def recount(self, tracker: Tracker) -> None:
        count, slots = len(tracker.attempts) - tracker.guests, tracker.slots
        tracker.running, tracker.queued = min(count, slots), max(count - slots, 0)
        self.changed(tracker)
        for group, belongs in (
            (self.idle, count < slots),
            (self.roomy, slots <= count < tracker.depth * slots),
            (self.backlogged, count > slots),
        ):
            if belongs and tracker.connected and tracker.state == "alive":
                group[tracker] = None
            else:
                group.pop(tracker, None)

    def _restore(self) -> None:
        relations, db = self.relations, self.relations.db
        self.blobs = {blob.id: blob for blob in relations.load(Blob)}
        for tracker in relations.load(Tracker, "state != 'dead'"):
            tracker.heard = self.now
            self.trackers[tracker.name] = tracker
        stages = {stage.id: stage for stage in relations.load(Stage, "live")}
        members: dict[str, list[Task]] = {}
        for task in relations.load(Task, "stage IN (SELECT stage FROM _definition) ORDER BY 1, 2"):
            members.setdefault(task.stage, []).append(task)
            if task.output is not None and task.tracker is not None:
                self.trackers[task.tracker].outputs[task.output] = task
            if task.state == "ready":  # the client will say again what it wants
                task.state = "idle"
                self.changed(task)
        for stage_id, spec in db.execute("SELECT * FROM _definition ORDER BY rowid").fetchall():
            decoded = msgpack.decode(spec, type=StageSpec)
            self.index_stage(stages[stage_id], decoded, members[stage_id])
        for job in relations.load(JobRow, "finish IS NULL"):
            self.jobs[job.id] = self.client(job.client).jobs[job.id] = job
            for stage_id, requested in db.execute(
                "SELECT stage, requested FROM job_stage WHERE job = ?", [job.id]
            ):
                if stage := stages.get(stage_id):
                    job.stages[stage] = bool(requested)
                    stage.users[job] = None
        for attempt in relations.load(Attempt, "state IN ('queued', 'running') ORDER BY id"):
            task = members[attempt.stage][attempt.task]
            self.index_attempt(attempt, task, self.jobs[attempt.job])


def blobs_of(spec: StageSpec) -> dict[str, None]:
    return dict.fromkeys([*spec.blobs, *(blob for task in spec.tasks for blob in task.blobs)])
