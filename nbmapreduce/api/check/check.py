"""`mr.check`: runs an exercise's job in several ways, so that a lucky answer fails."""

import copy
import inspect
import numbers
import random
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nbmapreduce.api.check.combiners import Advice
from nbmapreduce.api.check.costs import Limits, costs_of
from nbmapreduce.api.check.diagnosis import Examiner
from nbmapreduce.api.check.differences import Comparer, section
from nbmapreduce.api.check.runs import (
    AS_OUTSIDE,
    Run,
    Runner,
    Stopped,
    Trial,
    error_text,
    trials,
    with_path,
)
from nbmapreduce.api.current import current
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.dataset.readers import from_arrow
from nbmapreduce.core.arguments import is_table
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import MapReduceError, UsageError
from nbmapreduce.core.options import options
from nbmapreduce.views.check import Passed
from nbmapreduce.views.text import plural

ADVICE_WIDTH = 90  # a notebook does not wrap an error's lines
MOST_SPLITS = 16
MOST_GENERATED_SPLITS = 5  # each run meets other records, so fewer splits show as much
SHOWN_INPUT = 12
SHOWN_PRINTS = 40


class CheckFailed(MapReduceError, AssertionError):
    """A job that gave a wrong answer, raised, cost too much or ran out of time in `mr.check`."""


def check(
    job: Callable[[Dataset], Dataset],
    records: Iterable[Any] | Callable[[random.Random], Iterable[Any]],
    expected: Iterable[Any] | Callable[[list[Any]], Iterable[Any]],
    *,
    timeout: float | None = None,
    tolerance: float = 1e-6,
    ordered: bool = False,
    reorder: bool = True,
    max_shuffled: float | None = None,
    max_rounds: int | None = None,
    max_load: float | None = None,
    quiet: bool = False,
    seed: int | None = None,
) -> Passed:
    """Raise `CheckFailed` unless `job` turns a Dataset of `records` into `expected`.

    It runs with different splits, orders of the input, and numbers of combiner passes.

    records: a list, a small Dataset, a table, or a function from a `random.Random` to a list.
        With a function, each run has other records.
    expected: the records in any order, or a function from the input's list to them. A dict stands
        for its pairs. With a function, a failure is shown on a small input.
    timeout: seconds for each run. By default 30, and 2 for any one call of a function.
    tolerance: the relative difference allowed between floats.
    ordered: the result's order counts too.
    reorder: False for a job whose answer rightly depends on the input's order.
    max_shuffled: the most records that may cross shuffles, for each input record. The copies that
        a broadcast makes count too, as do those of a product or a join of the input with itself.
    max_rounds: the most shuffles in a row.
    max_load: the most records that one reduce task may get, for each input record.
    quiet: show no records, and nothing that the job prints, as for a hidden test.
    seed: generate the same records as in another check with this seed.
    """
    _refuse_wrong_call(job, records, expected, timeout, tolerance)
    limits = Limits(max_shuffled, max_rounds, max_load)
    by_path = isinstance(records, Dataset) and records._node.keyed_by_path
    if isinstance(records, Dataset) and by_path:
        records = records.map_reduce(with_path)
    generate, answer = _as_function(records, "records"), _as_function(expected, "expected")
    current()  # the time limit is not for starting a cluster
    runner = Runner(job, timeout, by_path, measured=bool(limits))
    examiner = Examiner(runner, answer, Comparer(tolerance), ordered, reorder, callable(expected))

    chance = random.Random(seed)
    items = generate(chance)
    most_splits = MOST_GENERATED_SPLITS if callable(records) else MOST_SPLITS
    ways = trials(min(len(items), most_splits), reorder)
    try:
        for number, trial in enumerate([*ways, AS_OUTSIDE]):
            run = runner.run(trial, generate(chance) if number else items)
            if examiner.is_wrong(run):
                run, advice = examiner.diagnose(run)
                _show_prints(run, quiet)
                lines = _report(run, advice, examiner, quiet)
                raise _failure(*lines, advice=advice.text) from (None if quiet else run.error)
    except Stopped as stopped:
        raise _failure(*stopped.lines(quiet)) from None
    _show_prints(run, quiet)
    if limits:
        runner.count_pairings(run)
    if excess := limits.excess(run):
        raise _failure(f"The answer is right, but {excess[0]}", advice=excess[1])
    return Passed(len(ways), str(costs_of(run)) if limits else "")


def _refuse_wrong_call(job: Any, records: Any, expected: Any, timeout: Any, tolerance: Any) -> None:
    if not callable(job) or inspect.isgeneratorfunction(job):
        given = "mapper or reducer" if callable(job) else type(job).__name__
        raise UsageError(
            f"check needs a function that takes a Dataset and returns one, not a {given}. "
            "Write: lambda records: records.map_reduce(mapper, reducer)"
        )
    if callable(records) and not callable(expected):
        raise UsageError(
            "With generated records, expected is a function too: from their list to the answer."
        )
    if not isinstance(tolerance, numbers.Real) or not float(tolerance) >= 0:
        raise UsageError(f"tolerance is a number from 0 up, not {brief(tolerance)}.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise UsageError(f"timeout is a positive number of seconds, not {brief(timeout)}.")


def _as_function(given: Any, name: str) -> Callable[[Any], list[Any]]:
    if not callable(given):
        fixed = _listed(given, name)
        return lambda argument: fixed

    def call(argument: Any) -> list[Any]:
        own = copy.deepcopy(argument) if isinstance(argument, list) else argument
        return _listed(given(own), f"What {name} returns")

    return call


def _listed(records: Any, name: str) -> list[Any]:
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise UsageError(f"{name} is a list of records. For just one, write [{brief(records)}].")
    with options(progress=False):
        if is_table(records):
            return from_arrow(records).collect()  # iterating over a table gives its columns
        return list(records.items() if isinstance(records, Mapping) else records)


def _report(run: Run, advice: Advice, examiner: Examiner, quiet: bool) -> list[str]:
    conditions = "" if run.trial == Trial() else f" with {run.trial}"
    lines = [f"The job failed{conditions}." if run.error else f"The answer is wrong{conditions}."]
    if quiet:
        return lines
    if examiner.shrinks:
        title = f"A small input that shows it, of {plural(len(run.records), 'record')}"
        lines += section(title, list(map(brief, run.records)), SHOWN_INPUT)
    lines += [error_text(run.error)] if run.error else examiner.differences(run)
    return [*lines, *advice.evidence]


def _show_prints(run: Run, quiet: bool) -> None:
    lines = [] if quiet else run.printed.splitlines(keepends=True)
    sys.stdout.writelines(lines[:SHOWN_PRINTS])
    if len(lines) > SHOWN_PRINTS:
        print(f"... and {plural(len(lines) - SHOWN_PRINTS, 'more line')}")


def _failure(*lines: str, advice: str = "") -> CheckFailed:
    lines += (textwrap.fill(advice, ADVICE_WIDTH),)
    return CheckFailed("\n".join(filter(None, lines)))
