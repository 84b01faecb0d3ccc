"""The first few records at each point of a task, for the job's widget to show."""

from typing import Literal

from nbmapreduce.core.brief import brief
from nbmapreduce.core.seams.tasks import SAMPLE_RECORDS, Report, Sample
from nbmapreduce.plan.operators import Pipeline, ReadGroups
from nbmapreduce.records.batch import Batch

SAMPLING_TASKS = 8  # only a stage's first tasks send samples
SampleKind = Literal["input", "map output", "groups", "result"]


class Samples:
    def __init__(self, report: Report, task: int, pipeline: Pipeline) -> None:
        self._report = report
        hidden = isinstance(pipeline.head, ReadGroups) and not pipeline.head.keyed
        self._enabled = task < SAMPLING_TASKS and not hidden
        self._shown: dict[SampleKind, list[str]] = {}

    def wants(self, kind: SampleKind) -> bool:
        """Whether the widget still lacks records of this kind."""
        return self._enabled and len(self._shown.get(kind, ())) < SAMPLE_RECORDS

    def take(self, kind: SampleKind, batch: Batch) -> bool:
        """Add the batch's first records to the report if they are wanted, and say if they were."""
        if not (self.wants(kind) and len(batch)):
            return False
        shown = self._shown.setdefault(kind, [])  # a first batch may be a single record
        shown += map(brief, batch.glimpse(SAMPLE_RECORDS - len(shown)))
        self._report.samples.append(Sample(kind, list(shown)))
        return True
