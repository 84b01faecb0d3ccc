"""A stage under construction: operators are added to it until a writer seals it.

A draft is immutable, and each method gives a new one. It has one branch, or after a union one for
each side. Sealing pickles it into the `Stage` that an executor runs.
"""

import dataclasses
import pickle
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct, structs

from nbmapreduce import closures
from nbmapreduce.core.seams.stages import Blob, Link, Stage, TaskInput
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.ports import Split
from nbmapreduce.settings.step import Declared

RUN_LENGTH = 32  # steps that the runtime takes as one run
# Runs and other operators nest as generators, so a stage is cut well before Python's stack ends.
MAX_DEPTH = 40


class Feed(Struct, frozen=True):
    """A branch's use of an earlier stage."""

    sealed: "SealedStage"
    wide: bool  # each task reads from all of that stage's tasks, not just from its counterpart
    part: int | None = None  # of each output; by default, a shuffle's part for the reading task


class Branch(Struct, frozen=True):
    """Tasks that all do the same: read through `head`, then apply each operator in turn."""

    label: str
    head: op.Head
    tasks: tuple[TaskInput, ...]
    feeds: tuple[Feed, ...] = ()
    operators: tuple[op.Operator, ...] = ()
    depth: int = 0  # in steps, counting any other operator as a whole run
    paths: tuple[str, ...] = ()
    waiting_tasks: int = 0  # as in `Stage`
    source: object = None  # the node whose splits it reads


class Draft(Struct, frozen=True):
    branches: tuple[Branch, ...]
    # Later stages inherit these two: the bytes of each source, and the user's classes and modules.
    sizes: Mapping[object, int]
    setup: tuple[Blob, ...] = ()
    may_grow: bool = False  # the records may be far more than `size` suggests
    # Task i holds the keys whose hash is i modulo the number of tasks.
    hash_partitioned: bool = False
    # The partitions of each source or shuffle that its own come from.
    origins: Mapping[object, int] = {}

    @classmethod
    def reading(
        cls, label: str, head: op.ReadSplit, splits: Sequence[Split], source: object = None
    ) -> "Draft":
        """A first stage, with a task for each split. A `source` that is read twice counts once."""
        tasks = tuple(map(_task_input, splits)) or (TaskInput(label="no input"),)
        paths = tuple(path for split in splits[:8] for path in split.paths[:1])
        setup = tuple(dict.fromkeys(blob for split in splits for blob in split.setup))
        source = source or object()
        sizes, origins = {source: sum(split.size for split in splits)}, {source: len(tasks)}
        branch = Branch(label, head, tasks, paths=paths, source=source)
        return cls((branch,), sizes, setup, origins=origins)

    @classmethod
    def after(cls, label: str, head: op.Head, tasks: int, feeds: Sequence[Feed]) -> "Draft":
        """A stage that reads the output of earlier ones."""
        inputs = tuple(TaskInput(label=f"partition {index}") for index in range(tasks))
        drafts = [feed.sealed.draft for feed in feeds]
        branch = Branch(label, head, inputs, tuple(feeds))
        return cls.union(drafts).replace(branches=(branch,), origins={object(): tasks})

    @classmethod
    def union(cls, drafts: Sequence["Draft"]) -> "Draft":
        return cls(
            tuple(branch for draft in drafts for branch in draft.branches),
            {source: size for draft in drafts for source, size in draft.sizes.items()},
            tuple(dict.fromkeys(blob for draft in drafts for blob in draft.setup)),
            any(draft.may_grow for draft in drafts),
            origins={origin: count for draft in drafts for origin, count in draft.origins.items()},
        )

    def inputs(self) -> list["SealedStage"]:
        return [feed.sealed for branch in self.branches for feed in branch.feeds]

    def replace(self, **changes: Any) -> "Draft":
        return structs.replace(self, **changes)

    @property
    def tasks(self) -> int:
        return sum(len(branch.tasks) for branch in self.branches)

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    @property
    def waiting_tasks(self) -> int:
        return max(branch.waiting_tasks for branch in self.branches)

    @property
    def stored(self) -> "SealedStage | None":
        """The stage whose output this draft would merely copy."""
        branch = self.branches[0]
        if len(self.branches) > 1 or branch.operators or branch.head != op.ReadOutput():
            return None
        return None if branch.feeds[0].wide else branch.feeds[0].sealed

    @property
    def cached(self) -> bool:
        return (stored := self.stored) is not None and stored.is_cache

    def materialized(self) -> "SealedStage":
        """A stage whose output is these records."""
        return self.stored or self.seal(op.Keep())

    def with_setup(self, setup: tuple[Blob, ...]) -> "Draft":
        """Ready for a step that needs these definitions of classes and modules.

        A task holds one version of each, so the stage ends here if its steps need another.
        """
        if not setup:
            return self
        readers = (op.ReadSplit, op.ReadOutput)
        calls = any(b.operators or not isinstance(b.head, readers) for b in self.branches)
        ends = calls and closures.clash(self.setup, setup)
        draft = self.seal(op.Keep()).reread() if ends else self
        return draft.replace(setup=closures.merged(draft.setup, setup))

    def then(self, operator: op.Operator) -> "Draft":
        """With one more operator at the end of every branch."""
        draft = self
        if max(branch.depth for branch in self.branches) > MAX_DEPTH * RUN_LENGTH:
            draft = self.seal(op.Keep()).reread()
        branches = []
        first = 0
        for branch in draft.branches:
            own = operator
            if isinstance(own, op.SampleRecords) or (isinstance(own, op.MapStream) and own.indexed):
                own = structs.replace(own, first=first)
            elif isinstance(own, op.BroadcastJoin):
                own = structs.replace(own, link=len(branch.feeds))
            elif first and isinstance(own, Step | op.MapPartitions | op.MapBatches):
                own = _starting_at(own, first)
            depth = branch.depth + (
                1 if isinstance(own, Step) and not own.task_class else RUN_LENGTH
            )
            waiting = max(branch.waiting_tasks, op.waiting_tasks([own]))
            operators = (*branch.operators, own)
            branches.append(
                structs.replace(branch, operators=operators, depth=depth, waiting_tasks=waiting)
            )
            first += len(branch.tasks)
        return draft.replace(branches=tuple(branches))

    def with_feed(self, feed: Feed) -> "Draft":
        """With a side input, such as the small side of a join."""
        branches = tuple(structs.replace(b, feeds=(*b.feeds, feed)) for b in self.branches)
        return Draft.union([self, feed.sealed.draft]).replace(
            branches=branches, hash_partitioned=self.hash_partitioned, origins=self.origins
        )

    def seal(
        self, writer: op.Writer, keep: bool = False, begun: "Begun | None" = None
    ) -> "SealedStage":
        """Finish the stage. With `keep`, its output outlasts the job, as a cache."""
        pipelines: list[op.Pipeline] = []
        links: list[Link] = []
        first = 0
        for branch in self.branches:
            count = len(branch.tasks)
            numbered = []
            for feed in branch.feeds:
                own_part = feed.wide and feed.part is None
                numbered.append((len(links), -1 if own_part else feed.part or op.DATA))
                links.append(Link(feed.sealed.stage, feed.wide, first, count, feed.part))
            pipelines.append(
                op.Pipeline(first, count, branch.head, branch.operators, tuple(numbered))
            )
            first += count
        adopted = []
        for start, stop in begun.runs() if begun else ():
            assert begun
            adopted.append((start, stop, len(links)))
            links.append(Link(begun.sealed.stage, False, 0, stop, skip=start))
        parts = [writer, *(part for b in self.branches for part in (b.head, *b.operators))]
        captured = op.closures_in(parts)
        setup = tuple(dict.fromkeys([*self.setup, *(b for c in captured for b in c.setup)]))
        program = op.StageProgram(
            tuple(pipelines), writer, tuple(blob.id for blob in setup), tuple(adopted)
        )
        stage = Stage(
            name=self._name(),
            program=Blob.of(pickle.dumps(program, pickle.HIGHEST_PROTOCOL)),
            blobs=tuple(dict.fromkeys([*setup, *(b for c in captured for b in c.blobs)])),
            tasks=tuple(task for branch in self.branches for task in branch.tasks),
            links=tuple(links),
            keep=keep,
            paths=tuple(path for branch in self.branches for path in branch.paths),
            calls_partitioner=isinstance(writer, op.ShuffleByKey) and bool(writer.partitioner),
            waiting_tasks=self.waiting_tasks,
        )
        return SealedStage(stage, self.replace(setup=setup), writer, keep)

    def _name(self) -> str:
        branch = self.branches[0]
        labels = [branch.label if len(self.branches) == 1 else "union"]
        labels += [operator.label for operator in branch.operators if operator.label]
        verbs = [verb for verb, _ in groupby(label.partition("(")[0] for label in labels)]
        return " → ".join(verbs if len(verbs) <= 5 else [*verbs[:2], "…", *verbs[-2:]])


class SealedStage(Struct, frozen=True, eq=False, weakref=True):
    """A finished stage, with the draft that it came from, for later stages and `explain()`."""

    stage: Stage
    draft: Draft
    writer: op.Writer
    is_cache: bool = False

    def __repr__(self) -> str:
        return f"<SealedStage {self.stage.name}>"  # its inputs may be thousands deep

    def inputs(self) -> list["SealedStage"]:
        return self.draft.inputs()

    def reread(self) -> Draft:
        """A draft whose tasks each read one task's output."""
        label = "cached" if self.is_cache else "reread"
        draft = Draft.after(label, op.ReadOutput(), self.draft.tasks, [Feed(self, wide=False)])
        return draft.replace(
            hash_partitioned=self.draft.hash_partitioned, origins=self.draft.origins
        )


class Begun(Struct, frozen=True):
    """The partitions that a cache had finished when its job stopped."""

    sealed: SealedStage
    finished: frozenset[int]

    def runs(self) -> list[tuple[int, int]]:
        """Each run of neighbours, as its start and stop."""
        starts = sorted(task for task in self.finished if task - 1 not in self.finished)
        stops = sorted(task + 1 for task in self.finished if task + 1 not in self.finished)
        return list(zip(starts, stops, strict=True))


def _starting_at(operator: Step | op.MapPartitions | op.MapBatches, first: int) -> op.Operator:
    """For a later side of a union, which must not draw the first side's random numbers."""
    if not isinstance(function := operator.function, Declared):
        return operator
    moved = dataclasses.replace(function, settings=function.settings._replace(first=first))
    return structs.replace(operator, function=moved)


def _task_input(split: Split) -> TaskInput:
    bare = dataclasses.replace(split, blobs=(), setup=()) if split.blobs or split.setup else split
    argument = pickle.dumps(bare, pickle.HIGHEST_PROTOCOL)
    return TaskInput(argument, split.label, split.size, split.blobs, split.chunks)
