"""What a worker's module holds in place of a value that stayed in the notebook.

Either kind speaks up only in a task that uses it.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.errors import UsageError

_IN_OPERATOR = ("call", "contains", "getitem", "setitem", "delitem", "eq", "add", "mul", "lt", "gt")
_OPERATORS: dict[str, Callable[..., object]] = {
    "getattribute": getattr,
    "setattr": setattr,
    "radd": lambda value, other: other + value,
    "rmul": lambda value, other: other * value,
    "enter": lambda value: value.__enter__(),
    "exit": lambda value, *error: value.__exit__(*error),
    **{f.__name__: f for f in (bool, len, iter, next, str, repr, format, hash)},
    **{name: getattr(operator, name) for name in _IN_OPERATOR},
}


def _answering(answer: Callable[..., object]) -> object:
    """An object that passes each operation, and its arguments, to `answer`."""

    def method(operation: Callable[..., object]) -> Callable[..., object]:
        return lambda _, /, *args, **named: answer(operation, *args, **named)

    return type("StandIn", (), {f"__{name}__": method(f) for name, f in _OPERATORS.items()})()


def missing(label: str, problem: str) -> object:
    """For one that a cell has set or replaced, so the import's value is certainly not meant."""
    message = (
        f"`{label}` is not what importing its module gives, and cannot be sent to the workers: "
        f"{problem} If the module filled it by itself, reload the module and declare this again."
    )

    def fail(*_: object, **__: object) -> NoReturn:
        if scope := current_scope.get():
            scope.checks.append(fail)  # in case the function catches it
        raise UsageError(message)

    return _answering(fail)


def warning_of_own(label: str, problem: str) -> str:
    return (
        f"Each worker uses its own `{label}`, as importing the module gives it. The notebook's "
        f"differs, and cannot be sent: {problem}"
    )


def workers_own(value: object, used: Callable[[], None]) -> object:
    """For one that the module itself has made or changed, which is most often harmless."""

    def forward(operation: Callable[..., object], /, *args: Any, **named: Any) -> object:
        used()
        return operation(value, *args, **named)

    return _answering(forward)
