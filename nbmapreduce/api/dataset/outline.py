"""A plan's stages as people read them, for `repr` and `explain()`."""

from collections.abc import Sequence

from nbmapreduce.api.job import caches, job
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.planning import plan_context
from nbmapreduce.api.job.services import splits_of
from nbmapreduce.core.options import current_options, options
from nbmapreduce.core.seams.stages import inputs_first
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.context import PlanContext
from nbmapreduce.plan.drafts import Branch, SealedStage
from nbmapreduce.plan.items import Items, KeptResult
from nbmapreduce.plan.nodes import Node, Read
from nbmapreduce.plan.planner import plan
from nbmapreduce.plan.steps import Step
from nbmapreduce.plan.strategies.joins import BROADCAST_BYTES
from nbmapreduce.records.ports import Split
from nbmapreduce.settings.step import Declared
from nbmapreduce.views.plan import PlanOutline, StageOutline, StepOutline, preview_table
from nbmapreduce.views.text import plural

NAMING_STEPS = 3


def describe(node: Node) -> PlanOutline:
    cache = caches.caches.get(node)
    preview = preview_table(cache.first_records, cache.records) if cache and cache.full else None
    if isinstance(node, Read) and isinstance(kept := node.source, KeptResult):
        preview = preview_table(kept.first_records, kept.records)
    return PlanOutline(
        _stages(node, plan_context(node, _guessed_splits), sized=False), preview=preview
    )


def last_steps(node: Node) -> str:
    """A name for a dataset, such as "read_text(a.txt), map(parse)"."""
    labels: list[str] = []
    while len(labels) < NAMING_STEPS:
        named = getattr(node, "source", None) or getattr(node, "operator", node)
        if label := getattr(named, "label", type(node).__name__.lower()):
            labels.append(label)
        if not node.inputs:
            break
        node = node.inputs[0]
    return ", ".join(reversed(labels))


def _guessed_splits(read: Read) -> Sequence[Split]:
    """No file is looked at, so it is taken to be too large to broadcast."""
    if isinstance(read.source, Items):
        return read.source.parts
    return [Split(label="", size=BROADCAST_BYTES + 1)] * 2


def explain(node: Node) -> PlanOutline:
    return PlanOutline(_stages(node, _real_context(node), sized=True), explained=True)


def count_partitions(node: Node) -> int:
    return plan(node, _real_context(node)).draft.tasks


def _real_context(node: Node) -> PlanContext:
    def work(driver: Driver) -> PlanContext:
        return plan_context(node, lambda read: splits_of(driver, read.source))

    with job.unlisted(), options(progress=False):
        return Driver("explain").run(work)


def _stages(node: Node, context: PlanContext, sized: bool) -> list[StageOutline]:
    draft = plan(node, context).draft
    last = draft.stored or draft.seal(op.Keep(result=True))
    full = {cache.sealed for cache in list(caches.caches.values()) if cache.full} - {last}
    ordered = inputs_first(last, SealedStage.inputs, full.__contains__)
    numbers = {sealed: number for number, sealed in enumerate(ordered, 1)}
    outlines = []
    for sealed in ordered:
        tasks = sealed.draft.tasks if sized else None
        if sealed in full:
            outlines.append(StageOutline([f"the cache of {sealed.stage.name}"], tasks=tasks))
            continue
        branches = sealed.draft.branches
        inputs = [_input(branch, numbers) for branch in branches]
        steps = [_step(operator) for operator in shown_operators(branches)]
        outlines.append(StageOutline(inputs, steps, _ending(sealed, sized), tasks))
    return outlines


def shown_operators(branches: Sequence[Branch]) -> list[op.Operator]:
    """Each side's own operators, then once those that follow the union."""
    chains = [[operator for operator in branch.operators if operator.label] for branch in branches]
    shared = 0
    while all(len(c) > shared and _alike(c[~shared], chains[0][~shared]) for c in chains):
        shared += 1
    own = [operator for chain in chains for operator in chain[: len(chain) - shared]]
    return [*own, *chains[0][len(chains[0]) - shared :]]


def _alike(one: op.Operator, other: op.Operator) -> bool:
    # The planner gives each side its own copy of these, and of a step with a function.
    if isinstance(one, op.SampleRecords | op.BroadcastJoin) or getattr(one, "indexed", False):
        return one.label == other.label
    return _declaration(one) is _declaration(other)


def _declaration(operator: op.Operator) -> object:
    function = getattr(operator, "function", None)
    return function.settings.seeds if isinstance(function, Declared) else operator


def _input(branch: Branch, numbers: dict[SealedStage, int]) -> str:
    def source(sealed: SealedStage, wide: bool) -> str:
        moved = not isinstance(sealed.writer, op.Keep)
        how = "shuffled" if moved else "whole" if wide else "in place"
        return f"stage {numbers[sealed]} ({how})"

    sources = " and ".join(source(feed.sealed, feed.wide) for feed in branch.feeds)
    if isinstance(branch.head, op.ReadSplit):
        return f"{branch.label} with {sources}" if sources else branch.label
    return sources if branch.label in ("reread", "cached") else f"{branch.label} of {sources}"


def _step(operator: op.Operator) -> StepOutline:
    if isinstance(operator, op.MapPartitions) and operator.on_list:
        operator = operator.on_list
    if not isinstance(operator, Step) or operator.analysis is None:
        return StepOutline(operator.label)
    if not current_options().compile:
        return StepOutline(operator.label, "fused", "Compiling is turned off.")
    return StepOutline(operator.label, operator.analysis.tier, operator.analysis.reason)


def _ending(sealed: SealedStage, sized: bool) -> str:
    writer = sealed.writer
    if isinstance(writer, op.Keep):
        notes = {"count": "count the records", "samples": "sample the keys", None: ""}
        return "cache" if sealed.is_cache else notes[writer.notes]
    into = f" into {plural(writer.partitions, 'partition')}" if sized else ""
    if not isinstance(writer, op.ShuffleByKey):
        return f"shuffle {'by range' if isinstance(writer, op.ShuffleByRange) else 'evenly'}{into}"
    shuffle = f"shuffle by {'the partitioner' if writer.partitioner else 'key'}{into}"
    if writer.combine is None:
        return shuffle
    known = isinstance(writer.combine, op.Summarise) or getattr(writer.combine, "known", None)
    how = " with an Arrow aggregate" if known and current_options().compile else ""
    return f"combine{how}, {shuffle}"
