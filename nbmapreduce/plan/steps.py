"""Record-by-record steps: the part of a plan that the compiler can speed up."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from nbmapreduce.closures import Closure

Kind = Literal[
    "map",  # f(record) gives a record
    "flat_map",  # f(record) gives an iterable of records
    "filter",  # keep the record if f(record) is true
    "map_values",  # (key, f(value))
    "flat_map_values",  # (key, v) for v in f(value)
    "key_by",  # (f(record), record)
    "keys",  # no function
    "values",  # no function
    "mapper",  # f(record) yields records; returning a list, an iterator or None will do
    "pair_mapper",  # the same with f(key, value); reducers and combiners are such steps too
    "path_mapper",  # the same with f(batch.origin.path, line)
]


class Traits(NamedTuple):
    """What the planner, the compiler and the runtime need to know about a kind of step."""

    takes: Literal["record", "pair", "line"]  # a pair is taken apart, and a line gets its path
    expands: bool = False  # one record may give several
    passes_record: bool = False  # its output holds the very record that its function was given
    only_selects: bool = False  # it gives each part of a record at most once, and nothing new
    is_mapper: bool = False  # its function may yield its records, return them, or return None
    allows_task_class: bool = False


KINDS: dict[str, Traits] = {
    "map": Traits("record", allows_task_class=True),
    "flat_map": Traits("record", expands=True, allows_task_class=True),
    "filter": Traits("record", passes_record=True, only_selects=True),
    "map_values": Traits("pair"),
    "flat_map_values": Traits("pair", expands=True),
    "key_by": Traits("record", passes_record=True),
    "keys": Traits("pair", only_selects=True),
    "values": Traits("pair", only_selects=True),
    "mapper": Traits("record", expands=True, is_mapper=True, allows_task_class=True),
    "pair_mapper": Traits("pair", expands=True, is_mapper=True, allows_task_class=True),
    "path_mapper": Traits("line", expands=True, is_mapper=True, allows_task_class=True),
}
# Two columns of the table as sets, for the loops that ask about every record.
TAKES_PAIRS = frozenset(kind for kind, traits in KINDS.items() if traits.takes == "pair")
EXPANDS = frozenset(kind for kind, traits in KINDS.items() if traits.expands)


class Allowance(Struct, frozen=True):
    """One `skip_bad_records` call."""

    id: str
    limit: int


MOST_WAITING_TASKS = 100  # in one process, where each holds a thread and an open file


class Calls(Struct, frozen=True):
    """How a step makes slow calls. The limits are for the whole job."""

    id: str
    concurrency: int
    retries: int
    rate: float | None  # a second, retries included
    is_async: bool

    @property
    def waiting_tasks(self) -> int:
        """Enough to keep the calls going, even with one record in each."""
        return min(2 * self.concurrency, MOST_WAITING_TASKS)


class Step(Struct, frozen=True):
    kind: Kind
    label: str  # for people: "map(<lambda>)", "reducer"
    function: Closure | None = None
    analysis: Any = None  # from `compiler.analyse`; picklable, and opaque to the plan
    task_class: bool = False  # the function is a class whose instances are called
    emits_pairs: bool = False  # a record that is not a pair is an error of this step
    reduces: bool = False  # its input is (key, values), and returning [key, total] is a slip
    allowance: Allowance | None = None
    # The one aggregate through which it reads a group's values, if that is all it does with them.
    aggregate: Literal["add", "min", "max"] | None = None
    calls: Calls | None = None

    @property
    def pure(self) -> bool:
        """Whether it is proven to have no side effects."""
        return self.function is None or bool(self.analysis and self.analysis.pure)
