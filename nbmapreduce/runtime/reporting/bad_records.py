"""A bad record fails the task, unless the user has allowed some to be skipped."""

from collections import Counter

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.core.seams.tasks import Report, Skipped, over_limit
from nbmapreduce.plan.steps import Allowance
from nbmapreduce.records import pickling
from nbmapreduce.runtime.reporting.failures import StepFailed, headline, original

SKIPPED_BYTES = 16_384  # of a skipped record's pickle; a larger one travels as its repr alone


class BadRecords:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._skips: Counter[str] = Counter()  # by the id of their allowance

    def reject(
        self,
        error: BaseException,
        label: str,
        record: object,
        where: str,
        allowance: Allowance | None,
    ) -> None:
        """Fail on a bad record, or count it as skipped."""
        if isinstance(error, StepFailed):
            raise error
        error = original(error)
        if allowance is None or isinstance(error, MemoryError):
            raise StepFailed(error, label, record, where)
        if not self.skip(
            headline(error), f"{label} at {where}" if where else label, record, allowance
        ):
            failed = StepFailed(error, label, record, where)
            failed.context.append(over_limit(allowance.limit))
            raise failed

    def skip(self, error: str, where: str, record: object, allowance: Allowance) -> bool:
        """Count a record as skipped, unless that would pass the limit."""
        self._skips[allowance.id] += 1
        if self._skips[allowance.id] > allowance.limit:
            return False
        try:
            pickled = pickling.dumps(record)
        except (MapReduceError, TypeError):
            pickled = b""
        travels = pickled if 0 < len(pickled) <= SKIPPED_BYTES else None
        error = error.encode(errors="backslashreplace").decode()
        self._report.skipped.append(
            Skipped(brief(record), error, where, allowance.id, allowance.limit, travels)
        )
        return True
