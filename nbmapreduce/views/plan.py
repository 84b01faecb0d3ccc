"""A plan as people read it: a Dataset's `repr`, and its `explain()`."""

import dataclasses
from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeVar

from nbmapreduce.core.brief import PREVIEW_RECORDS, brief
from nbmapreduce.views.html import Table, View, render
from nbmapreduce.views.text import plural, shorten

PREVIEW_COLUMNS = 12
CELL_WIDTH = 80
SHOWN_IN_REPR = 8  # stages, and steps of a stage; `explain()` leaves out none

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class StepOutline:
    label: str  # "map(<lambda>)"
    tier: str = ""  # "kernels", "fused" or "interpreter"
    reason: str = ""  # why that tier, as a sentence


@dataclasses.dataclass(frozen=True)
class StageOutline:
    """Stages are numbered from 1 in the outline's order, so an input may say "stage 2"."""

    inputs: Sequence[str]  # "read_text(books/*.txt)", "shuffle of stage 1"
    steps: Sequence[StepOutline] = ()
    writer: str = ""  # "combine, shuffle into 4 partitions", "broadcast", "cache"
    tasks: int | None = None  # None until the input has been looked at
    notes: Sequence[str] = ()  # "reads only the columns a, b"; shown by `explain()`


@dataclasses.dataclass(frozen=True, repr=False)
class PlanOutline(View):
    stages: Sequence[StageOutline]
    explained: bool = False  # show every step, with its tier and the reason
    preview: Table | None = None  # a cached Dataset's first records, from `preview_table`

    @property
    def title(self) -> str:
        state = "cached" if self.preview else "lazy"
        return f"{'Plan' if self.explained else 'Dataset'}: {plural(len(self.stages), 'stage')}" + (
            "" if self.explained else f", {state}"
        )

    def shown(self, items: Sequence[T]) -> list[tuple[int, T | None]]:
        """Items with their numbers. A long run's middle becomes (how many were left out, None)."""
        numbered: list[tuple[int, T | None]] = list(enumerate(items, 1))
        half = SHOWN_IN_REPR // 2
        if not self.explained and len(items) > SHOWN_IN_REPR + 1:
            numbered[half:-half] = [(len(items) - SHOWN_IN_REPR, None)]
        return numbered

    def text(self) -> str:
        lines = [self.title]
        for number, stage in self.shown(self.stages):
            lines += self._stage_lines(number, stage) if stage else [f"... {number} more stages"]
        return "\n".join(lines + ([self.preview.text()] if self.preview else []))

    def _stage_lines(self, number: int, stage: StageOutline) -> list[str]:
        tasks = "" if stage.tasks is None else f" ({plural(stage.tasks, 'task')})"
        lines = [f"Stage {number}{tasks}: {' + '.join(stage.inputs)}"]
        for count, step in self.shown(stage.steps):
            lines.append(f"  {step.label}" if step else f"  ... {count} more steps")
            if step and step.tier and self.explained:
                lines[-1] += f"  [{step.tier}] {step.reason}".rstrip()
        lines += [f"  ({note})" for note in stage.notes if self.explained]
        return lines + ([f"  -> {stage.writer}"] if stage.writer else [])

    def html(self) -> str:
        return render("plan.html", plan=self)

    def __contains__(self, text: str) -> bool:
        return text in self.text()


def preview_table(records: Sequence[Any], total: int | None = None) -> Table:
    """The first records of `total`, with a column per field where they all have the same ones."""
    first = records[:PREVIEW_RECORDS]
    columns, rows = ["record"], [[record] for record in first]
    if first and all(
        type(each) is dict and each and each.keys() == first[0].keys() for each in first
    ):
        fields = list(islice(first[0], PREVIEW_COLUMNS))
        columns = [field if isinstance(field, str) else brief(field) for field in fields]
        rows = [[record[field] for field in fields] for record in first]
        if len(first[0]) > PREVIEW_COLUMNS:
            columns, rows = [*columns, "..."], [[*row, ...] for row in rows]
    elif first and all(type(each) is tuple and len(each) == 2 for each in first):
        columns, rows = ["key", "value"], [list(pair) for pair in first]
    if total is None:
        note = f"The first {plural(len(first), 'record')}."
    elif total > len(first):
        note = f"The first {len(first)} of {plural(total, 'record')}."
    else:
        note = f"{plural(total, 'record')}."
    return Table(
        [shorten(column, CELL_WIDTH) for column in columns],
        [[_cell(value) for value in row] for row in rows],
        note=note,
    )


def _cell(value: object) -> object:
    if type(value) is float or (type(value) is int and value.bit_length() <= 64):
        return value
    return "..." if value is ... else shorten(brief(value), CELL_WIDTH)
