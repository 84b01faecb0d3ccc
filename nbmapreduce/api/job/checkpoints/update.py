"""Brings a checkpoint up to date: keeps the partitions that still hold, and runs the others."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import accumulate

from msgspec.structs import replace

from nbmapreduce.api.job.checkpoints.committer import Committer
from nbmapreduce.api.job.checkpoints.dependencies import Contents, Dependencies
from nbmapreduce.api.job.checkpoints.identity import Code, Inputs
from nbmapreduce.api.job.checkpoints.ledger import VERSION, Counted, Ledger, Partition
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.histories import history
from nbmapreduce.api.job.services import services_for
from nbmapreduce.closures.capturing.versions import names_of
from nbmapreduce.core.errors import MapReduceError, StoreError, UsageError
from nbmapreduce.core.seams.events import Tally
from nbmapreduce.core.seams.stages import Stage, inputs_first, new_id
from nbmapreduce.core.seams.tasks import InputLost, Report
from nbmapreduce.formats.files.splits import FileSource, Layout
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft, SealedStage
from nbmapreduce.records.ports import Split
from nbmapreduce.settings.step import Declared
from nbmapreduce.storage.access import TaskAccess
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Manifest
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.sink import Receipt, TagSink
from nbmapreduce.storage.source import TagSplit
from nbmapreduce.storage.tags.catalog import MAX_REREADS, Catalog
from nbmapreduce.storage.tags.leases import Lease
from nbmapreduce.storage.upkeep.repair import collect_garbage
from nbmapreduce.storage.upkeep.survey import take_survey
from nbmapreduce.storage.volumes.volume import CHUNKS
from nbmapreduce.views.text import plural

Plan = Callable[[nodes.Node, Callable[[nodes.Node], Sequence[Split]]], Draft]
_BY_POSITION = frozenset(["random", "numpy.random", "partition"])
_UNREPEATABLE = frozenset(["network", "process", "device"])
_UNWATCHED = (
    "a step starts a process, which may read any file unseen. "
    'If only the files that its command names can change, pass on_change="keep"'
)


def update(driver: Driver, node: nodes.Checkpoint, plan: Plan) -> Sequence[Split]:
    """A split for each of its partitions, all of which are then in the store."""
    return _Update(driver, node, plan).run()


class _Update:
    def __init__(self, driver: Driver, node: nodes.Checkpoint, plan: Plan) -> None:
        self._driver, self._node = driver, node
        self._storage: Storage = driver.executor.storage()
        self._old = Ledger.of(self._open())
        self._new = Ledger(VERSION)
        self._code = Code(node)
        self._allowances = self._code.allowances()
        self._contents = Contents(self._old.contents)
        self._movable = _with_free_partitions(node)
        self._draft = plan(node.inputs[0], self._splits)
        self._sealed = self._draft.seal(op.Keep())  # it never runs: see `_compute`
        self._inputs = Inputs(self._sealed, self._code.sources(), self._contents)
        ignored = {*self._inputs.files, str(getattr(driver.executor, "store_path", ""))}
        self._dependencies = Dependencies(self._code.functions, self._contents, ignored)
        self._classes = names_of(self._sealed.draft.setup).keys()
        self._lineage = inputs_first(self._sealed, SealedStage.inputs, lambda stage: False)[:-1]
        self._arrived: deque[tuple[int, Report]] = deque()
        self._heard: Counter[Stage] = Counter()
        self._is_committed = True

    def _catalog(self) -> Catalog:
        return Catalog(ReachableVolumes(self._storage))

    def _open(self) -> Manifest | None:
        """Its latest version, whose chunks are leased until the job ends."""
        tag = self._node.tag
        for _ in range(MAX_REREADS):
            catalog = self._catalog()
            if (manifest := catalog.find(tag)) is None:
                return None
            if manifest.kind != "checkpoint":
                raise UsageError(
                    f"The tag {tag!r} holds saved data. Name the checkpoint otherwise."
                )
            with suppress(StoreError):  # a read-only store takes no lease
                lease = Lease(catalog.reach, [chunk.handle for chunk in manifest.chunks])
                self._driver.defer(lease.release)
            if catalog.is_kept(manifest):
                return manifest
        raise StoreError(f"The checkpoint {self._node.name!r} kept changing. Try again.")

    def _splits(self, leaf: nodes.Node) -> Sequence[Split]:
        """Files are cut as they were before, so that a new one moves no other's records."""
        assert isinstance(leaf, nodes.Read)
        services = services_for(self._driver, leaf.source)
        if not isinstance(leaf.source, FileSource) or leaf not in self._movable:
            return leaf.source.splits(services)
        earlier = self._old.layouts[len(self._new.layouts) :]
        layout, splits = leaf.source.steady_splits(
            services, Layout(*earlier[0]) if earlier else None
        )
        self._new.layouts.append(layout)
        return splits

    def run(self) -> Sequence[Split]:
        keys = self._inputs.keys
        reasons = self._choose()
        missing = [position for position, key in enumerate(keys) if key not in self._new.partitions]
        self._tell(reasons, complete=not missing)
        if missing:
            try:
                self._compute(missing)
            finally:  # a failed job most needs to hear that it will not resume
                if self._is_unwatched(self._new.dependencies) and _UNWATCHED not in reasons:
                    name = self._node.name
                    self._driver.notice(f"Checkpoint {name!r} won't be reused: {_UNWATCHED}.")
        elif self._old.partitions.keys() != self._new.partitions.keys():  # a file was removed
            self._is_committed = False
            with suppress(StoreError):
                self._commit()
                self._free_superseded()
        partitions = [self._new.partitions[key] for key in keys]
        counts = (sum(chunk.records for chunk in each.chunks) for each in partitions)
        return list(map(self._split, range(len(keys)), partitions, accumulate(counts, initial=0)))

    def _is_unwatched(self, dependencies: Container[str]) -> bool:
        return "process" in dependencies and self._node.on_change != "keep"

    def _choose(self) -> Counter[str]:
        """Take over the partitions that still hold, and count the reasons against the others."""
        old, keeps = self._old, self._node.on_change == "keep"
        dependencies = old.dependencies
        if keeps:  # seeds are drawn anew with every edit
            dependencies = {
                name: then for name, then in dependencies.items() if name not in _BY_POSITION
            }
        unwatched = self._is_unwatched(dependencies)
        changed = _UNWATCHED if unwatched else self._dependencies.first_changed(dependencies)
        by_position = not _BY_POSITION.isdisjoint(dependencies) or _samples(self._code)
        listed = ReachableVolumes(self._storage).entries(CHUNKS) if old.partitions else ()
        stored = {(entry.name, entry.size) for _, entry in listed}

        def objection(position: int, partition: Partition | None) -> str | None:
            if partition is None:
                if len(old.partitions) < old.total or not old.partitions:
                    return self._inputs.problem or "it was not finished"
                return self._inputs.problem or "its input has changed"
            if partition.code != self._code.digest and not keeps:
                return self._code.change_since(old.parts)
            if changed:
                return changed
            if by_position and partition.position != position:
                return "its number has changed, on which its records depend"
            if not self._classes >= set(partition.classes):
                return "the class of its records is a new one"
            skipped = [*partition.counted.skipped, *old.shared.skipped]
            if any(skip.allowance not in self._allowances for skip in skipped):
                return "it left out bad records, which are no longer skipped"
            if not stored >= {(chunk.file, chunk.size) for chunk in partition.chunks}:
                return "its chunks are on no volume that is online"
            return None

        keys = self._inputs.keys
        reasons = [objection(at, old.partitions.get(key)) for at, key in enumerate(keys)]
        if any(reasons) and "unrepeatable" in old.dependencies:
            mixed = "a step before a shuffle used the network or a command, and must run again"
            reasons = [reason or mixed for reason in reasons]
        kept = [key for key, reason in zip(keys, reasons, strict=True) if not reason]
        self._new.partitions = {key: old.partitions[key] for key in kept}
        self._new.total, self._new.parts = len(keys), self._code.parts
        if kept:
            self._dependencies.found |= old.dependencies
            self._new.shared = old.shared
        return Counter(filter(None, reasons))

    def _tell(self, reasons: Counter[str], complete: bool) -> None:
        name, kept, total = f"checkpoint {self._node.name!r}", self._new.partitions, self._new.total
        counted = [each.counted for each in kept.values()] + [self._new.shared] * complete
        tallies = [self._tally(number, each) for number, each in enumerate(counted)]
        share = f"{len(kept):,} of {plural(total, 'partition')}"
        if kept:
            self._driver.reused(new_id(), f"{share} of {name}", tallies)
        edited = sum(each.code != self._code.digest for each in kept.values())
        problem = self._code.problem or self._inputs.problem
        if problem or edited or (reasons and self._old.partitions):
            lines = [f"Reused {share} of {name}."]
            lines += [f"{edited:,} of them came from earlier code."] * bool(edited)
            lines += [f"Computing {count:,}, since {reason}." for reason, count in reasons.items()]
            if problem and problem not in reasons:
                lines += [f"It can never be reused, since {problem}."]
            self._driver.notice(" ".join(lines))

    def _tally(self, number: int, counted: Counted) -> Tally:
        """Its skipped records count towards today's limits."""
        skipped = [
            replace(skip, allowance=now.id, limit=now.limit)
            for skip in counted.skipped
            for now in [self._allowances[skip.allowance]]
        ]
        return Tally(number, counted.totals(), skipped)

    def _compute(self, missing: list[int]) -> None:
        driver, sink = self._driver, _Sink(self._node.tag)
        sink.begin(services_for(driver), ())
        self._sealed = self._draft.then(op.Write(sink, reported=True)).seal(op.Keep(columnar=False))
        self._dependencies.add_named_files()
        self._free_superseded()
        committer, stored, unread = Committer(self._commit), set[int](), deque[int]()

        def finished(task: int, report: Report) -> None:
            self._arrived.append((task, report))
            stored.add(task)
            unread.append(task)
            committer.wake()

        driver.on_finished(self._sealed.stage, finished)
        try:
            driver.check()
            driver.request(self._sealed.stage, missing, only_these=True)
            for task in missing:
                if task not in stored:
                    driver.session.wait(self._sealed.stage, [task])
                # An output that has been read is not made again when its worker is lost.
                with suppress(InputLost):
                    while unread:
                        list(driver.session.read(self._sealed.stage, unread[0], op.DATA))
                        unread.popleft()
        finally:
            committer.close()
        driver.check()

    def _commit(self) -> None:
        names = {allowance.id: name for name, allowance in self._allowances.items()}
        while self._arrived:
            task, report = self._arrived.popleft()
            receipt: Receipt = pickle.loads(report.receipt)
            self._new.partitions[self._inputs.keys[task]] = Partition(
                self._code.digest,
                task,
                receipt.chunks,
                sorted(receipt.tokens & self._classes),
                Counted.of(_own_tallies(self._sealed, task), names),
            )
            self._is_committed = False
        if self._is_committed:
            return
        shared = _before_shuffles(self._sealed)
        if any(history(each.stage).sizes for each in shared):
            tallies = [t for each in shared for t in history(each.stage).tallies.copy().values()]
            self._new.shared = Counted.of(tallies, names)
        for stage in (*(each.stage for each in self._lineage), self._sealed.stage):
            for used in history(stage).outside[self._heard[stage] :]:
                self._heard[stage] += 1
                self._dependencies.add(used)
        # Run again, they might divide the records otherwise than for the partitions that are kept.
        if any(_UNREPEATABLE & set(u.uses) for each in shared for u in history(each.stage).outside):
            self._dependencies.found["unrepeatable"] = ""
        self._dependencies.drop_outputs()
        self._new.dependencies, self._new.contents = self._dependencies.found, self._contents.known
        self._catalog().change(self._node.tag, self._new.written_into)
        self._is_committed = True

    def _free_superseded(self) -> None:
        """When the job has ended, and with it the lease on the earlier chunks."""
        storage, tag = self._storage, self._node.tag

        def free() -> None:
            with suppress(MapReduceError):
                if Catalog(ReachableVolumes(storage)).prune(tag, 1):
                    collect_garbage(take_survey(storage))
                    storage.changed(tag)

        self._driver.defer(free, last=True)

    def _split(self, position: int, partition: Partition, first: int) -> TagSplit:
        chunks = partition.chunks
        return TagSplit(
            label=f"{self._node.tag}, partition {position}",
            size=sum(chunk.size for chunk in chunks),
            setup=self._sealed.draft.setup,
            chunks=tuple(chunk.handle for chunk in chunks),
            access=TaskAccess.to(self._storage),
            tag=self._node.tag,
            kind="records",
            stored=tuple(chunks),
            first=first,
        )


class _Sink(TagSink):
    """Its tasks write chunks as a save's do. `_Update` publishes them."""

    kind = "checkpoint"

    @property
    def label(self) -> str:
        return "checkpoint"


def _samples(code: Code) -> bool:
    return any(_draws(node) for node in code.nodes)


def _draws(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Narrow) and isinstance(node.operator, op.SampleRecords | op.Draw)


def _with_free_partitions(checkpoint: nodes.Checkpoint) -> set[nodes.Node]:
    """The nodes whose records may be divided otherwise, with no change to the checkpoint's."""

    def pins(node: nodes.Node) -> bool:
        functions = op.closures_in([node])
        draws = any(isinstance(each, Declared) and each.settings.draws for each in functions)
        return (
            draws or _draws(node) or not isinstance(node, nodes.Narrow | nodes.Union | nodes.Join)
        )

    return set(nodes.in_order(checkpoint.inputs[0], pins))


def _own_tallies(last: SealedStage, task: int) -> list[Tally]:
    """Of a task, and of those that worked for it alone."""
    tallies: list[Tally] = []
    waiting = [(last.stage, task)]
    for stage, number in waiting:
        tallies += filter(None, [history(stage).tallies.get(number)])
        links = (link for link in stage.links if not link.wide)
        waiting += [(link.stage, source) for link in links for source in link.sources(number)]
    return tallies


def _before_shuffles(last: SealedStage) -> list[SealedStage]:
    """The stages all of whose tasks each partition needs."""
    ordered = inputs_first(last, SealedStage.inputs, lambda stage: False)
    shared: set[SealedStage] = set()
    for stage in reversed(ordered):
        feeds = (feed for branch in stage.draft.branches for feed in branch.feeds)
        shared.update(feed.sealed for feed in feeds if feed.wide or stage in shared)
    return [stage for stage in ordered if stage in shared]
