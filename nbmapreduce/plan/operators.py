"""What a stage does, as plain data: a head that reads, operators in turn, and a writer.

`link` fields number the links of the operator's own branch.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct, structs

from nbmapreduce.closures import Closure
from nbmapreduce.plan.merges import KnownMerge
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import Sink
from nbmapreduce.settings.process import Snapshot

How = Literal["inner", "left", "right", "outer", "anti"]
BatchFormat = Literal["arrow", "list", "numpy", "pandas"]
DATA, NOTES = 0, 1  # the parts of an output that is not a shuffle


class Fold(Struct, frozen=True):
    """How values merge under a key. With a `step`, records first go into a copy of `zero`."""

    label: str
    merge: Closure | None = None
    # What `merge` amounts to; "count" and "none" need no function.
    known: KnownMerge | Literal["count", "none"] | None = None
    zero: Closure | None = None
    step: Closure | None = None
    keyed: bool = True  # False where an action folds all records under one key
    known_step: KnownMerge | None = None
    on_neighbours: Step | None = None  # a merge of no known form, as a compiled step on pairs
    of_records: bool = False  # its keys are whole records, and so may be dict rows


class Summarise(Struct, frozen=True):
    """Combining for a reducer that reads its values only through one aggregate, `len` or both."""

    aggregate: Literal["add", "min", "max"] | None
    counted: bool


class CombinedReduce(Struct, frozen=True):
    """A combiner, and the functions that decide what becomes of the values that it gives."""

    combiner: Step
    reducer: Step
    value_order: Step | None


class ReadSplit(Struct, frozen=True):
    """The task's own split of a source."""

    allowance: Allowance | None


class ReadOutput(Struct, frozen=True):
    """What an earlier stage wrote, as it is."""


class ReadFolded(Struct, frozen=True):
    """`(key, total)`, merged from the partial totals that each map task sent."""

    fold: Fold


class ReadGroups(Struct, frozen=True):
    """`(key, values)` in key order; with several sides, `(key, (values, values, ...))`."""

    label: str
    sides: int = 1
    key_order: Step | None = None
    value_order: Step | None = None
    summary: Summarise | None = None  # how the values were combined, if for one reducer alone
    keyed: bool = True  # False where the keys are not the user's, and so no group is shown
    tried: CombinedReduce | None = None  # for the trial of merging in parts


class ReadJoined(Struct, frozen=True):
    how: How


class ReadSorted(Struct, frozen=True):
    reverse: bool
    keyed: bool  # False where each record is its own key


class ChooseBounds(Struct, frozen=True):
    """From every task's sample of keys, those at which a sort's partitions divide."""

    partitions: int
    reverse: bool


Head = ReadSplit | ReadOutput | ReadFolded | ReadGroups | ReadJoined | ReadSorted | ChooseBounds


class MapPartitions(Struct, frozen=True):
    label: str
    function: Closure
    indexed: bool = False  # the function gets the partition's number before its records
    on_list: Step | None = None  # what the compiler makes of it, given the partition as a list

    @property
    def compiles(self) -> bool:
        return self.on_list is not None and self.on_list.analysis.tier == "kernels"


class MapBatches(Struct, frozen=True):
    label: str
    function: Closure
    task_class: bool
    batch_size: int | None = None
    format: BatchFormat = "arrow"


class MapStream(Struct, frozen=True):
    """One of nbmapreduce's own functions over a partition's batches, sent by plain pickle."""

    label: str
    function: Callable[..., Iterator[Batch]]
    grows: bool = True  # it may give far more than it gets
    indexed: bool = False  # the function gets the partition's number before the batches
    first: int = 0  # as in `SampleRecords`


class SampleRecords(Struct, frozen=True):
    """Each record draws a number from 0 up to 1, and stays if `low <= number < high`."""

    low: float
    high: float
    seed: int
    first: int = 0  # its side's first task, so that it is the same whether a union is stored or not
    label = "sample"


class Draw(Struct, frozen=True):
    """Pair each record with a random number: those with the largest `n` are a fair sample."""

    seed: int
    label = "take_sample"


class Pad(Struct, frozen=True):
    """Make each record a pair, with None as the other half."""

    record_is: Literal["key", "value"]
    label = ""


class KeyLines(Struct, frozen=True):
    """Make each line `(its file's path, line)`, in a union of lines and pairs."""

    label = ""


class SkipBadPairs(Struct, frozen=True):
    """Leave out what a step by key cannot take: no pair, or one whose key is a list or dict."""

    verb: str
    allowance: Allowance
    of_records: bool = False  # as in `Fold`
    label = ""


class Number(Struct, frozen=True):
    """Pair each record with its position in the whole dataset."""

    link: int  # gives every task's record count
    label = "with_index"


class BroadcastJoin(Struct, frozen=True):
    link: int
    how: How
    small: Literal["left", "right"]

    @property
    def label(self) -> str:
        return f"join({self.how}), with the small {self.small} side broadcast"


class Limit(Struct, frozen=True):
    count: int
    label: str = "take"


class CountRecords(Struct, frozen=True):
    label = "count"


class Total(Struct, frozen=True):
    """A partition's sum and its number of records."""

    label: str


class Best(Struct, frozen=True):
    """Of `(key, value)` pairs, those that the action named by `label` might choose, best first."""

    label: Literal["top", "bottom", "max", "min"]
    count: int = 1


class Write(Struct, frozen=True):
    sink: Sink
    reported: bool = False  # the receipt goes in the task's report too

    @property
    def label(self) -> str:
        return self.sink.label


Operator = (
    Step
    | MapPartitions
    | MapBatches
    | MapStream
    | SampleRecords
    | Draw
    | Pad
    | KeyLines
    | SkipBadPairs
    | Number
    | BroadcastJoin
    | Limit
    | CountRecords
    | Total
    | Best
    | Write
)


class Keep(Struct, frozen=True):
    """Write the records as they are, and perhaps a note on them for the next stage."""

    columnar: bool = True  # False for the notebook, which wants Python objects anyway
    notes: Literal["count", "samples"] | None = None
    result: bool = False


class ShuffleByKey(Struct, frozen=True):
    """Send each pair to the partition that its key's hash, or the `partitioner`, names."""

    label: str
    partitions: int
    combine: Fold | Summarise | Step | None = None
    partitioner: Step | None = None
    allowance: Allowance | None = None
    keyed: bool = True  # False where the keys are not the user's, and so are not shown
    tried: CombinedReduce | None = None  # for the trial of merging in parts

    @property
    def combines_in_python(self) -> bool:
        """Whether a user's function is given the values themselves, and so may change them."""
        how = self.combine
        if isinstance(how, Fold):
            return (how.known_step if how.step else how.known) is None
        return isinstance(how, Step) and how.aggregate is None


class ShuffleByRange(Struct, frozen=True):
    """Send each pair to the partition between whose bounds its key lies, for a sort."""

    partitions: int
    reverse: bool
    link: int  # gives the bounds


class ShuffleEvenly(Struct, frozen=True):
    """Cut the records, in order, into partitions of about the same length."""

    partitions: int
    link: int  # gives every task's record count


# How a task writes its output. `Write`, an operator, hands records to a sink instead.
Writer = Keep | ShuffleByKey | ShuffleByRange | ShuffleEvenly


class Pipeline(Struct, frozen=True):
    """The work of tasks `first` to `first + count - 1`. Only a union gives a stage several."""

    first: int
    count: int
    head: Head
    operators: tuple[Operator, ...]
    links: tuple[tuple[int, int], ...]  # the stage's link, and its part (-1: the task's own)


class StageProgram(Struct, frozen=True):
    """All that a stage's tasks do. It is pickled once, and executors never look inside."""

    pipelines: tuple[Pipeline, ...]
    writer: Writer
    setup: tuple[str, ...]  # ids of blobs to install first
    # Tasks `start` to `stop - 1` copy what an earlier stage's have made: (start, stop, link).
    adopted: tuple[tuple[int, int, int], ...] = ()

    def pipeline_of(self, task: int) -> Pipeline:
        for start, stop, link in self.adopted:
            if start <= task < stop:
                return Pipeline(0, stop, ReadOutput(), (), ((link, DATA),))
        # A union gives a stage several pipelines, each with a range of the stage's tasks.
        return self.pipelines[bisect_right(self.pipelines, task, key=lambda each: each.first) - 1]


class TaskSettings(Struct, frozen=True):
    """What is the same for every task of a job."""

    process: str  # the one that declared the job
    folder: str
    compile: bool
    combiner_passes: int | None
    check_merges: bool
    log_level: int
    watched: bool  # someone will see the samples
    notebook: Snapshot
    call_seconds: float | None = None


def waiting_tasks(operators: Iterable[Operator]) -> int:
    """As in `Stage`: 0 unless one of them makes slow calls."""
    slow = (each.calls for each in operators if isinstance(each, Step))
    return max((calls.waiting_tasks for calls in slow if calls), default=0)


def closures_in(parts: Iterable[object]) -> list[Closure]:
    found = []
    for part in parts:
        if isinstance(part, Step):
            part = part.function
        if isinstance(part, Closure):
            found.append(part)
        elif isinstance(part, Struct) and not isinstance(part, KnownMerge):
            found += closures_in(structs.astuple(part))
    return found
