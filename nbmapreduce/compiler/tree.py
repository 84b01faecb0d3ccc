"""The small language that functions are translated into.

Only a loop assigns a variable again, and nothing is ever changed in place. Types are not written
down: each batch brings its own.
"""

import enum
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct, field, structs


class Unsupported(Exception):
    """A function, or one batch, that cannot run on columns. The text completes "It ..."."""


class TooLarge(Unsupported):
    """The batch would grow too much at once. Fewer records may do."""


class Const(Struct):
    value: Any


class Local(Struct):
    number: int


class Checked(Struct):
    """A variable that may not have been assigned. Records for which it was not are rejected."""

    variable: Local


class Apply(Struct):
    """An operation, named by its Python source with `{}` for each argument: "{}.split({})"."""

    operation: str
    arguments: "list[Expression]"


class Build(Struct):
    """A tuple, a list, a dict with these keys, or an instance of a class with these fields."""

    kind: type
    items: "list[Expression]"
    keys: tuple[str, ...] = ()


class DefaultDict(Struct):
    factory: Any  # not callable if it is a lambda
    default: "Expression"  # reads no variable


Action = Literal["store", "+", "+=", "min", "max", "append", "extend", "add", "update"]


class Missing(enum.IntEnum):
    """What a change does about a key that is not there."""

    ASK = 0  # the container, as `d[key] += 1` does
    DEFAULT = 1  # start from the default, as `d.setdefault(key, default)` does
    INSTEAD = 2  # store the default, and do nothing more
    FIELD = 3  # fail: the key is the name of an attribute
    ELEMENT = 4  # the key is an index into a NumPy array


class Fold(NamedTuple):
    """An action on a value, or on what it holds under `depth` keys.

    It is told what to do by an entry: the action's operand or, for each key,
    `(key, missing, default, entry)`.
    """

    action: Action
    depth: int = 0

    @property
    def is_of_container(self) -> bool:
        return bool(self.depth) or self.action in ("append", "extend", "add", "update")


class Change(Struct):
    """What a container would be after one change."""

    start: "Expression"
    fold: Fold
    entry: "Expression"


class All(Struct):
    """Whether every test is true. Each one sees only the rows that passed those before it."""

    tests: "list[Expression]"


# The variables on which the outcome of some loops depends. Rows that agree on them can share it.
# None if there is no loop, or if one does more than give values.
Inputs = tuple[int, ...] | None


class Value(Struct):
    """The one value that a block emits for each row."""

    body: "Block"
    inputs: Inputs = None


class Collect(Struct):
    """The list of all that a block emits for each row."""

    body: "Block"
    inputs: Inputs = None


class Attempt(Struct):
    """The tuple of a handler's number from one, or zero if nothing was raised, and the value."""

    value: "Expression"
    handlers: tuple[tuple[type[BaseException], ...], ...]  # what each one catches


class Running(Struct):
    """The total, least or greatest so far, where each row is a turn of the loop of its `owner`."""

    action: Action
    value: Local
    start: Local
    owner: Local


class Assign(Struct):
    target: Local
    value: "Expression"


class If(Struct):
    test: "Expression"  # gives a bool
    then: "Block"
    otherwise: "Block"
    joined: tuple[int, ...] = ()  # the variables that it assigns and that are read afterwards


class ByKey(If):
    """Statements of a loop that use the container at the key `test` only. Every row takes `then`.

    `given` are the variables for the key, whether it is there and its value, as earlier turns have
    left them. Each change is logged.
    """

    container: int = 0
    action: Action = "store"
    given: tuple[int, ...] = ()


class Plan(Struct):
    """How a loop runs. It is filled in by translate/flow.py, as `If.joined` is."""

    carried: tuple[int, ...] = ()  # the variables that it assigns and that outlive a turn
    results: tuple[int, ...] = ()  # those of them that are read after the loop
    logs: dict[int, Fold] = {}
    at_once: bool = True  # no turn reads what another assigns
    leaves: bool = False  # it has a `break` or a `return`
    inputs: Inputs = None
    edited: tuple[int, ...] = ()  # the carried variables that hold a container which it changes
    grown: tuple[int, ...] = ()  # and those that it adds to
    by_key: int | None = None  # the logged variable that a `ByKey` in it reads
    unread: tuple[int, ...] = ()  # logged variables that cannot fail, and are not read afterwards


class For(Struct):
    target: Local
    items: "Expression"
    body: "Block"
    plan: Plan = field(default_factory=Plan)


class While(Struct):
    """A loop that only a jump ends."""

    body: "Block"
    plan: Plan = field(default_factory=Plan)


class Log(Struct):
    """An entry for the fold that an enclosing loop will apply to the variable."""

    variable: int
    entry: "Expression"


class Emit(Struct):
    value: "Expression"


class Exit(Struct):
    """Leave the innermost `Value` or `Collect`."""


class Break(Struct):
    pass


class Continue(Struct):
    pass


class Reject(Struct):
    """Records that get here are left to the user's own function."""


class Own(Struct):
    """The function changes so many levels of this argument, and the block makes copies instead.

    That is the same only for what is not yet a Python object, which nothing else can hold.
    """

    value: "Expression"
    levels: int


class Count(Struct):
    """`mr.increment`."""

    name: str
    by: int


_Blocks = Value | Collect | Attempt
Expression = (
    Const | Local | Checked | Apply | Build | DefaultDict | Change | All | Running | _Blocks
)
Statement = Assign | If | For | While | Log | Emit | Exit | Break | Continue | Reject | Own | Count
Block = list[Statement]

_NODES = frozenset(get_args(Expression | Statement))

RECORD = Local(0)
PATH = Local(1)


def children(node: object) -> "list[Expression | Statement]":
    """The nodes directly below a node or in a block."""
    if isinstance(node, Const):
        return []
    found = []
    for part in structs.astuple(node) if isinstance(node, Struct) else [node]:
        if type(part) is list:
            found += part
        elif type(part) in _NODES:
            found.append(part)
    return found


def walk(node: object) -> "Iterator[Expression | Statement]":
    """All the nodes below it, each before those below itself."""
    pending = children(node)[::-1]
    while pending:
        yield (found := pending.pop())
        pending += children(found)[::-1]


def negate(test: Expression) -> Expression:
    return Apply("not {}", [test])


def choose(test: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Value([If(test, [Emit(then)], [Emit(otherwise)])])
