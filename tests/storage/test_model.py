"""Random histories of saves, links, deletions, worker losses and restarts, against a dict."""

import dataclasses
import shutil
import tempfile
from collections import deque

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import nbmapreduce as mr
from nbmapreduce.api.current import using
from nbmapreduce.core.errors import StoreError
from nbmapreduce.executors.inline import Inline
from nbmapreduce.storage.local import DirectStorage
from nbmapreduce.storage.tags import chains
from nbmapreduce.storage.tags.leases import StatedView
from nbmapreduce.storage.upkeep.repair import collect_garbage, heal
from nbmapreduce.storage.upkeep.survey import take_survey
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import FolderVolume
from tests.storage.helpers import chunk_files, copy_counts

tags = st.sampled_from(["a", "b", "c:1"])


@dataclasses.dataclass
class Simulated(DirectStorage):
    """A volume per worker, and one worker that may be dead."""

    workers: int = 3
    dead: int | None = None
    draining: int | None = None

    def volumes(self):
        return [self.volume(str(n), n % self.workers) for n in range(3)]

    def volume(self, name, worker):
        if worker == self.dead:
            return Dead(VolumeInfo(name, f"w{worker}", state="offline"))
        state = "draining" if worker == self.draining else "online"
        folder = f"{self.location}/volumes/{name}"
        return FolderVolume(VolumeInfo(name, f"w{worker}", folder=folder, state=state))


class Master:
    """What a master's keeper does on each pass, with its own view of the volumes."""

    def __init__(self, storage):
        self.storage, self.view = storage, StatedView(storage)

    def repairs(self):
        made = []
        self.view.state()
        survey = take_survey(self.storage)
        heal(survey, made.append)
        collect_garbage(survey)
        return made

    def end(self):
        """As with the end of its process, its lease counts no more on any volume."""
        self.storage.dead = None
        self.view.state()
        self.view.withdraw()

    def has_its_copies(self):
        survey = take_survey(self.storage)
        usable = survey.reach.writable
        workers = len({volume.info.worker for volume in usable})
        held = [[v for v in survey.sound(handle) if v in usable] for handle in survey.chunks]
        return all(
            len(volumes) >= min(2, len(usable))
            and len({volume.info.worker for volume in volumes}) >= min(2, workers)
            for volumes in held
        )


class Dead(FolderVolume):
    def path(self, name):
        raise ConnectionError("its worker is gone")


class SimulatedWorkers(Inline):
    def __init__(self, folder, workers):
        super().__init__(store=folder)
        self.simulated = Simulated(folder, 2, workers)

    def storage(self):
        return self.simulated

    def lose(self, number):
        self.simulated.dead = number % self.simulated.workers

    def revive(self):
        self.simulated.dead = None


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.tags = {}  # tag -> version -> (records, links)
        self.saved = 0
        self.one_is_lost = False
        self.start(workers=2)

    def start(self, workers):
        self.executor = SimulatedWorkers(self.folder, workers)
        self.block = using(self.executor)
        self.block.__enter__()

    def stop(self):
        self.block.__exit__(None, None, None)

    def lose_worker(self, number):
        self.executor.lose(number)

    def replace_worker(self):
        self.executor.revive()

    def teardown(self):
        try:
            self.restart(2)
            self.agrees()
            for tag, versions in self.tags.items():
                for version in versions:
                    assert mr.load(tag, version).collect() == self.expected(tag, version)
            store = mr.store()
            assert store.fsck().healthy and copy_counts(self.folder) <= {2}
            needed = {c for t in self.tags for v in self.tags[t] for c in store.info(t, v).chunks}
            assert {path.stem for path in chunk_files(self.folder)} == needed
        finally:
            self.stop()
            shutil.rmtree(self.folder, ignore_errors=True)

    def latest(self, tag):
        versions = self.tags.get(tag)
        return versions[max(versions)] if versions else ([], [])

    def add_version(self, tag, records, links):
        versions = self.tags.setdefault(tag, {})
        versions[max(versions, default=0) + 1] = records, links

    def expected(self, tag, version=None, seen=None):
        seen = set() if seen is None else seen
        if tag in seen:
            return []
        seen.add(tag)
        records, links = self.tags[tag][version] if version else self.latest(tag)
        return records + [r for link in links for r in self.expected(link, None, seen)]

    @rule(tag=tags, count=st.integers(0, 3), append=st.booleans())
    def save(self, tag, count, append):
        records = list(range(self.saved, self.saved + count))
        self.saved += count
        mr.from_items(records, partitions=2).save(tag, append=append)
        before, links = self.latest(tag)
        self.add_version(tag, *((before + records, links) if append else (records, [])))

    @precondition(lambda self: self.tags)
    @rule(parent=tags, choice=st.integers(0, 2))
    def link(self, parent, choice):
        child = sorted(self.tags)[choice % len(self.tags)]
        mr.store().link(parent, child)
        records, links = self.latest(parent)
        if child not in links:
            self.add_version(parent, records, [*links, child])

    @rule(tag=tags)
    def delete(self, tag):
        if self.tags.pop(tag, None):
            mr.store().delete(tag)
        else:
            with pytest.raises(StoreError, match="no tag"):
                mr.store().delete(tag)

    @rule(keep=st.integers(1, 2))
    def prune(self, keep):
        mr.store().prune(keep)
        self.tags = {tag: dict(sorted(v.items())[-keep:]) for tag, v in self.tags.items()}

    @rule(number=st.integers(0, 2))
    def lose_or_replace_a_worker(self, number):
        if self.one_is_lost:
            self.replace_worker()
        else:
            mr.store().fsck()  # two copies promise to survive one loss at a time
            self.lose_worker(number)
        self.one_is_lost = not self.one_is_lost

    @rule(workers=st.integers(2, 3))
    def restart(self, workers):
        self.stop()
        self.start(workers)
        self.one_is_lost = False
        mr.store().fsck()

    @invariant()
    def agrees(self):
        store = mr.store()
        assert store.ls() == sorted(self.tags)
        for tag, versions in self.tags.items():
            assert store.versions(tag) == sorted(versions)
            assert mr.load(tag).collect() == self.expected(tag)


class BesideOtherMasters(Model):
    """Other notebooks' masters look after the same folder, each with workers of its own."""

    def __init__(self):
        self.others = {}
        super().__init__()

    def start(self, workers):
        super().start(workers)
        self.master = Master(self.executor.simulated)

    def stop(self):
        self.master.end()
        super().stop()

    def lose_worker(self, number):
        super().lose_worker(number)
        self.master.view.state()

    def teardown(self):
        for other in self.others.values():
            other.end()
        super().teardown()

    @initialize(worker=st.integers(0, 2))
    def begin_with_two_views_of_some_chunks(self, worker):
        for tag in "ab":
            self.save(tag, 3, append=False)
        self.another_master_comes_or_changes(0, 3, "dead", worker)

    @rule(
        seat=st.integers(0, 1),
        workers=st.integers(1, 3),
        trouble=st.sampled_from(["dead", "draining"]),
        worker=st.integers(0, 3),
    )
    def another_master_comes_or_changes(self, seat, workers, trouble, worker):
        if seat in self.others:
            self.others[seat].end()
        troubled = {trouble: worker} if workers == 3 else {}  # so that views overlap
        self.others[seat] = Master(Simulated(self.folder, 2, workers, **troubled))

    @invariant()
    def repairs_end_with_every_master_served(self):
        masters = [self.master, *self.others.values()]
        rounds = ([repair for master in masters for repair in master.repairs()] for _ in range(5))
        assert not all(rounds)
        assert all(master.has_its_copies() for master in masters)


class OnRealWorkers(Model):
    def start(self, workers):
        self.cluster = mr.start(workers=workers, slots=1, store=self.folder)

    def stop(self):
        self.cluster.stop()

    def lose_worker(self, number):
        workers = self.cluster.workers
        alive = {row["worker"] for row in self.cluster.relation("datanode")}
        living = [worker for worker in workers if worker.name in alive]
        living[number % len(living)].kill()

    def replace_worker(self):
        self.cluster.add_worker()


@pytest.mark.parametrize(("machine", "examples"), [(Model, 15), (BesideOtherMasters, 6)])
def test_the_store_agrees_with_a_dict(machine, examples, monkeypatch):
    monkeypatch.setattr(chains, "EXTEND_FROM", 1)
    monkeypatch.setattr(chains, "_recent", deque(maxlen=0))
    chosen = settings(max_examples=examples, stateful_step_count=20)
    run_state_machine_as_test(machine, settings=chosen)


@pytest.mark.parametrize("trouble", ["dead", "draining"])
@pytest.mark.parametrize("worker", range(3))
def test_an_idle_master_leaves_the_copies_that_another_needs(tmp_path, trouble, worker):
    with mr.inline(tmp_path):
        mr.from_items(range(8), partitions=8).save("t")
    idle, busy = (Master(Simulated(str(tmp_path), 2, workers)) for workers in (2, 3))
    idle.repairs(), busy.repairs()
    setattr(busy.storage, trouble, worker)
    busy.repairs(), idle.repairs()
    assert busy.repairs() == idle.repairs() == []
    assert busy.has_its_copies() and idle.has_its_copies()
    busy.end()
    idle.repairs()
    assert copy_counts(tmp_path) == {2}
    idle.end()


def test_a_real_cluster_agrees_with_the_dict_through_every_kind_of_step():
    machine = OnRealWorkers()
    steps = [
        ("save", "a", 3, False),
        ("save", "b", 2, False),
        ("lose_or_replace_a_worker", 0),
        ("save", "a", 2, True),
        ("link", "c:1", 0),
        ("delete", "b"),
        ("prune", 1),
        ("lose_or_replace_a_worker", 0),
        ("lose_or_replace_a_worker", 1),
        ("save", "b", 1, True),
        ("link", "a", 2),
        ("restart", 3),
        ("lose_or_replace_a_worker", 2),
        ("save", "a", 3, False),
    ]
    try:
        for name, *arguments in steps:
            getattr(machine, name)(*arguments)
            machine.agrees()
    finally:
        machine.teardown()
