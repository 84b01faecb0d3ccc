"""The master's core: events and the time go in, commands come out. It does no I/O but SQLite's.

Give it any number of events, then call `settle`.
"""

from nbmapreduce.cluster.master import gathering, jobs, lineage, placement, workers
from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.cluster.master.rows import Client
from nbmapreduce.cluster.master.state import Commands, MasterState
from nbmapreduce.cluster.transport import protocol

BEATS_PER_TIMEOUT = 8
DOUBT = 0.3  # of the timeout: two heartbeats are missing
ASLEEP = 3.0  # a gap between ticks, normally a second at most, that shows the master stood still
CLIENT_RETURN = 30.0  # for a client whose connection closed to come back
CLIENT_SILENCE = 900.0  # a notebook that holds the GIL sends no heartbeats either
NO_WORKERS = 30.0  # for a worker to join before the jobs that wait for one fail
NO_WORKERS_NOTICE = 5.0


class Core:
    def __init__(self, relations: Relations, now: float, heartbeat_timeout: float) -> None:
        self.state = MasterState(relations, now)
        self.started = now
        self.placement_held = False
        self._timeout = heartbeat_timeout
        self.beat_seconds = min(heartbeat_timeout / BEATS_PER_TIMEOUT, 1.0)
        self._silence = max(2 * heartbeat_timeout, 10.0)  # after which a peer dials again
        self._ticked = now
        self._deserted: dict[str, float] = {}  # since when each job has had no worker
        for attempt in self.state.attempts.values():
            lineage.need(self.state, attempt.payer, [attempt.of])

    def from_worker(self, name: str, message: protocol.FromWorker, now: float) -> None:
        state = self.state
        state.now = now
        if isinstance(message, protocol.WorkerHello):
            workers.join(state, message, self.beat_seconds, self._silence)
            return
        tracker = state.trackers.get(name)
        if tracker is None or not tracker.connected:
            return
        workers.heard(state, tracker)
        if isinstance(message, protocol.Beat | protocol.ForService):
            return
        if isinstance(message, protocol.BlobMissing):
            tracker.blobs.discard(message.blob)
            return
        attempt = tracker.attempts.get(message.attempt)
        if attempt is None:  # late or repeated; the worker has been told to drop what is stale
            return
        match message:
            case protocol.Started():
                workers.started(state, attempt, message.time)
            case protocol.Ended():
                workers.ended(state, attempt, message.report, message.seconds)
            case protocol.Progressed():
                workers.progressed(state, attempt, message)
            case protocol.Returned():
                workers.returned(state, attempt)

    def worker_left(self, name: str, now: float) -> None:
        self.state.now = now
        if tracker := self.state.trackers.get(name):
            workers.lose(self.state, tracker, "was lost")

    def slow(self, name: str, factor: float) -> None:
        tracker = self.state.trackers[name]
        tracker.slowdown = factor
        self.state.changed(tracker)
        self.state.tell_worker(tracker, protocol.Slow(factor))

    def from_client(self, client_id: str, message: protocol.FromClient, now: float) -> None:
        state = self.state
        state.now = now
        if isinstance(message, protocol.ClientHello):
            self._welcome(state.client(client_id), message)
            return
        client = state.clients.get(client_id)
        if client is None:
            return
        client.heard = now
        match message:
            case protocol.AddStage():
                jobs.add_stage(state, client, message)
            case protocol.OpenJob():
                jobs.open_job(state, client, message)
            case protocol.Want() | protocol.Unreadable():
                self._about_output(client, message)
            case protocol.CloseJob() if job := client.jobs.get(message.job):
                jobs.close_job(state, job, message)
            case protocol.KeepStage() if stage := client.stages.get(message.stage):
                jobs.keep_stage(state, stage, message.keep)
            case protocol.ForgetStage() if stage := client.stages.get(message.stage):
                jobs.forget_stage(state, stage)
            case protocol.Goodbye():
                jobs.remove_client(state, client)

    def client_left(self, client_id: str, now: float) -> None:
        if client := self.state.clients.get(client_id):
            client.connected, client.heard = False, now

    def propose(self, stage: str, task: int, tracker: str, now: float) -> str | None:
        self.state.now = now
        return placement.propose(self.state, stage, task, tracker)

    def tick(self, now: float) -> None:
        state = self.state
        state.now = now
        if not 0 <= now - self._ticked <= min(ASLEEP, max(self._timeout / 2, 1.5)):
            self._wake()
        previous_tick, self._ticked = self._ticked, now
        for tracker in [*state.trackers.values()]:
            if now - tracker.heard > self._timeout:
                workers.lose(state, tracker, f"was silent for {self._timeout:g} s")
            elif now - tracker.heard > self._timeout * DOUBT and tracker.state == "alive":
                workers.doubt(state, tracker)
        for client in [*state.clients.values()]:
            if now - client.heard > (CLIENT_SILENCE if client.connected else CLIENT_RETURN):
                jobs.remove_client(state, client)
        self._watch_deserted_jobs(previous_tick)
        if state.closed_jobs >= jobs.HISTORY // 4:
            jobs.prune_history(state)

    def settle(self) -> Commands:
        """Place what can be placed. The relations must be committed before a client is told."""
        state = self.state
        gathering.dispatch(state)
        if not self.placement_held:
            placement.dispatch(state)
        if state.roster_changed:
            state.roster_changed = False
            for client_id in state.clients:
                state.tell_client(client_id, self._roster(), awaited=True)
        commands, state.commands = state.commands, Commands()
        return commands

    def _roster(self) -> protocol.Workers:
        return protocol.Workers({name: each.slots for name, each in self.state.trackers.items()})

    def _welcome(self, client: Client, hello: protocol.ClientHello) -> None:
        client.connected, client.heard, client.embedded = True, self.state.now, hello.embedded
        self.state.commands.to_clients.pop(client.id, None)
        stages = {stage.id: bool(stage.keep) for stage in client.stages.values()}
        welcome = protocol.ClientWelcome(
            stages, [*client.jobs], self.beat_seconds, self._silence, self.started
        )
        self.state.tell_client(client.id, welcome, awaited=True)
        self.state.tell_client(client.id, self._roster())

    def _about_output(self, client: Client, message: protocol.Want | protocol.Unreadable) -> None:
        state = self.state
        job, stage = client.jobs.get(message.job), client.stages.get(message.stage)
        if job is None or stage is None or job.state != "running":
            return
        if isinstance(message, protocol.Want):
            lineage.use(state, job, stage, requested=True)
            lineage.want(state, job, [stage.members[index] for index in message.tasks])
        elif stage.members[message.task].output == message.output:
            workers.unreadable(state, stage.members[message.task])

    def _wake(self) -> None:
        """Nobody is to blame for silence while the machine slept or the clock was set."""
        state = self.state
        for tracker in state.trackers.values():
            tracker.heard = state.now
        for client in state.clients.values():
            client.heard = state.now
        for job in state.jobs.values():
            job.last_local = min(job.last_local, state.now)
        self._deserted.clear()

    def _watch_deserted_jobs(self, previous_tick: float) -> None:
        state, earlier = self.state, self._deserted
        waiting = [] if state.trackers else [job for job in state.jobs.values() if job.wanted]
        self._deserted = {job.id: earlier.get(job.id, state.now) for job in waiting}
        for job in waiting:
            since = self._deserted[job.id]
            if previous_tick - since <= NO_WORKERS_NOTICE < state.now - since:
                state.notice("The job is waiting for a worker to join.", [job])
            if state.now - since > NO_WORKERS:
                text = (
                    f"The cluster has had no worker for {NO_WORKERS:g} s. Add one with "
                    "cluster.add_worker() or `nbmapreduce worker FILE`, or call mr.start() again."
                )
                jobs.fail_job(state, job, protocol.Failed(job.id, text))
