"""One seeded schedule: the master's real core, among peers that fail at random."""

import random
from collections import Counter

from nbmapreduce.cluster.master.core import Core
from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.cluster.transport import protocol
from tests.cluster.simulation import invariants
from tests.cluster.simulation.network import Clock
from tests.cluster.simulation.peers import Notebook, Worker

HEARTBEAT_TIMEOUT = 8.0
FAULTY_SECONDS = 8.0
PATIENCE = 600.0  # simulated seconds, after which a schedule counts as hung
LARGE_EVERY = 250  # one schedule in so many has 1,000 workers


class Master:
    """Does what the Tornado shell does, and can die between any two of its steps."""

    def __init__(self, world):
        self.world = world
        self.relations = Relations(":memory:")
        self.dies_next = None
        self.start()
        self._tick()

    def start(self):
        self.peers, self.accepted, self.news = {}, [], []
        self.core = Core(self.relations, self.world.clock.now, HEARTBEAT_TIMEOUT)
        self.core.state.holders = lambda chunk: [f"worker-{int(chunk) % 4}", f"worker-{chunk}"]

    def die(self, lose_checkpoint=False):
        self.core, self.dies_next = None, None
        self.relations.forget_changes()
        if lose_checkpoint:
            self.relations = Relations(":memory:")
        for connection in self.accepted:
            connection.works["up"] = False
            connection.works["down"] &= self.world.random.random() < 0.5
            self.world.clock.after(
                self.world.random.uniform(0, 0.1), connection.peer.closed, connection
            )
        self.peers = {}
        self.world.clock.after(self.world.random.uniform(0.1, 1), self.start)

    def received(self, connection, messages):
        name, now = connection.peer.name, self.world.clock.now
        for message in messages:
            if isinstance(message, protocol.WorkerHello | protocol.ClientHello):
                if earlier := self.peers.get(name):
                    earlier.cut(0, 0.1)
                self.peers[name] = connection
            if connection.peer.role == "worker":
                self.core.from_worker(name, message, now)
            else:
                self.core.from_client(name, message, now)
        self.settle(quiet=isinstance(messages[-1], protocol.Beat))

    def closed(self, connection):
        peer = connection.peer
        if self.peers.get(peer.name) is connection:
            del self.peers[peer.name]
            leave = self.core.worker_left if peer.role == "worker" else self.core.client_left
            leave(peer.name, self.world.clock.now)
            self.settle()

    def _tick(self):
        self.world.clock.after(0.25, self._tick)
        if self.core:
            self.core.tick(self.world.clock.now)
            self.settle(publish=True)

    def settle(self, quiet=False, publish=False):
        commands = self.core.settle()
        self.world.events += 1
        if not quiet or commands.to_workers:
            invariants.check(self.core.state)
        for name in commands.lost_workers:
            if name not in self.core.state.trackers and name in self.peers:
                self.peers.pop(name).cut(0, self.world.random.uniform(0, 1))
        for name, messages in commands.to_workers.items():
            self.peers[name].send("down", messages)
        self.news += [(self.peers[name], each) for name, each in commands.to_clients.items()]
        if self.dies_next == "before commit":
            self.die()
        elif commands.awaited or publish:
            self._publish()

    def _publish(self):
        self.relations.commit()
        if self.dies_next == "before sending":
            invariants.check_checkpoint(self.core.state)
            self.die()
            return
        news, self.news = self.news, []
        for connection, messages in news:
            connection.send("down", messages)


class World:
    def __init__(self, seed):
        self.random, self.clock = random.Random(seed), Clock()
        self.began, self.slept, self.events = self.clock.now, 0.0, 0
        self.faults = Counter()
        large = seed % LARGE_EVERY == LARGE_EVERY - 1
        self.width = 24 if large else self.random.choice([2, 4, 6])
        self.master = Master(self)
        self.workers, self.lives = {}, {}
        for number in range(1000 if large else self.random.randint(1, 5)):
            self._start_worker(f"worker-{number}")
        counts = self.random.choice([[1], [1], [2], [3], [1, 2]])
        self.jobs = sum(counts)
        self.notebooks = [Notebook(self, f"notebook-{i}", n) for i, n in enumerate(counts)]
        for _ in range(self.random.randint(0, 14)):
            self.clock.after(self.random.uniform(0, FAULTY_SECONDS), self._fault)

    @property
    def elapsed(self):
        return self.clock.now - self.began - self.slept

    @property
    def is_faulty(self):
        return self.elapsed < FAULTY_SECONDS

    def fetch(self, location, output):
        worker = self.lives[location.folder]
        flaky = self.is_faulty and self.random.random() < 0.01
        if worker.alive and output in worker.supervisor.outputs and not flaky:
            return worker.files[output]
        return None

    def run(self):
        while self.is_faulty or not self._is_over():
            self.clock.step()
            assert self.elapsed < PATIENCE, "a job hangs, or something is never cleaned up"
        self.master.relations.commit()
        invariants.check_checkpoint(self.master.core.state)
        return Counter(outcome for each in self.notebooks for outcome in each.outcomes)

    def _is_over(self):
        if any(notebook.unfinished for notebook in self.notebooks) or not self.master.core:
            return False
        state = self.master.core.state
        if state.jobs or state.stages or state.blobs or state.attempts:
            return False
        return all(worker.holds_nothing() for worker in self.workers.values() if worker.alive)

    def _start_worker(self, name):
        worker = self.workers[name] = Worker(self, name)
        self.lives[worker.life] = worker

    def _fault(self):
        faults = [name for name in dir(self) if name.startswith("fault_")]
        name = self.random.choice(faults + ["fault_worker_dies", "fault_backup"] * 2)
        core = self.master.core
        if core and not self.master.dies_next:
            trackers = core.state.trackers.values()
            busy = [each.name for each in trackers if each.attempts or each.outputs]
            self.faults[name.removeprefix("fault_")] += 1
            getattr(self, name)(self.workers[self.random.choice(busy or [*self.workers])])

    def fault_worker_dies(self, worker):
        if worker.alive:
            worker.alive = False
            if worker.connection:
                worker.connection.cut(self.random.choice([0, 0, 20]), 0)
            self.clock.after(self.random.uniform(0, 5), self._start_worker, worker.name)

    def fault_worker_is_cut_off(self, worker):
        if worker.connection:
            worker.connection.cut(self.random.choice([0, 2, 20]), self.random.choice([0, 1, 12]))

    def fault_worker_joins(self, worker):
        self._start_worker(f"worker-{len(self.workers)}")

    def fault_worker_slows(self, worker):
        if worker.name in self.master.core.state.trackers:
            self.master.core.slow(worker.name, 5.0)

    def fault_notebook_is_cut_off(self, worker):
        if connection := self.random.choice(self.notebooks).connection:
            connection.cut(self.random.choice([0, 2]), self.random.choice([0, 1, 1, 40]))

    def fault_master_dies_before_commit(self, worker):
        self.master.dies_next = "before commit"

    def fault_master_dies_before_sending(self, worker):
        self.master.dies_next = "before sending"

    def fault_master_loses_its_checkpoint(self, worker):
        self.master.die(lose_checkpoint=self.random.random() < 0.3)

    def fault_machine_sleeps(self, worker):
        self.slept += 3600
        self.clock.sleep(3600)

    def fault_backup(self, worker):
        core = self.master.core
        for attempt in [*core.state.attempts.values()]:
            core.propose(
                attempt.stage, attempt.task, self.random.choice([*self.workers]), self.clock.now
            )
        self.master.settle()


def simulate(seeds):
    """How the jobs ended, and how many faults of each kind and events there were."""
    totals = Counter()
    for seed in seeds:
        world = World(seed)
        try:
            totals += world.run() + world.faults + Counter(events=world.events)
        except Exception as error:
            error.add_note(f"In schedule {seed}, {world.elapsed:.3f} s in.")
            raise
    return totals
