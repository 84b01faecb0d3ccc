"""The small language that functions are translated into.

Each variable is assigned once. Types are not written down: each batch brings its own.
"""

from dataclasses import dataclass
from typing import Any


class Unsupported(Exception):
    """A function, or one batch, that cannot run on columns. The text completes "It ..."."""


class TooLarge(Unsupported):
    """The batch would grow too much at once. Fewer records may do."""


@dataclass(slots=True)
class Const:
    value: Any


@dataclass(slots=True)
class Local:
    number: int


@dataclass(slots=True)
class Apply:
    """An operation, named by its Python source with `{}` for each argument: "{}.split({})"."""

    operation: str
    arguments: "list[Expression]"


@dataclass(slots=True)
class Build:
    """A tuple, a list, a dict with these keys, or an instance of a class with these fields."""

    kind: type
    items: "list[Expression]"
    keys: tuple[str, ...] = ()


@dataclass(slots=True)
class All:
    """Whether every test is true. Each one sees only the rows that passed those before it."""

    tests: "list[Expression]"


@dataclass(slots=True)
class Value:
    """The one value that a block emits for each row."""

    body: "Block"


@dataclass(slots=True)
class Collect:
    """The list of all that a block emits for each row."""

    body: "Block"


@dataclass(slots=True)
class Assign:
    target: Local
    value: "Expression"


@dataclass(slots=True)
class If:
    test: "Expression"  # gives a bool
    then: "Block"
    otherwise: "Block"
    joined: tuple[Local, ...] = ()  # assigned in both branches, and read after them


@dataclass(slots=True)
class For:
    target: Local
    items: "Expression"
    body: "Block"


@dataclass(slots=True)
class Emit:
    value: "Expression"


@dataclass(slots=True)
class Exit:
    """Leave the innermost loop body, `Value` or `Collect`."""


@dataclass(slots=True)
class Reject:
    """Records that get here are left to the user's own function."""


@dataclass(slots=True)
class Own:
    """The function changes this dict in place, and the block makes copies instead.

    That is the same only for one that is not yet a Python object, which nothing else can hold.
    """

    value: "Expression"


@dataclass(slots=True)
class Count:
    """`mr.increment`."""

    name: str
    by: int


Expression = Const | Local | Apply | Build | All | Value | Collect
Statement = Assign | If | For | Emit | Exit | Reject | Own | Count
Block = list[Statement]

RECORD = Local(0)
PATH = Local(1)


def negate(test: Expression) -> Expression:
    return Apply("not {}", [test])


def choose(test: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Value([If(test, [Emit(then)], [Emit(otherwise)])])
