"""Stand-ins for a captured variable during a replay, which end the call if it uses them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nbmapreduce.closures.changes import Namespace
from nbmapreduce.core.effects import block

Variable = tuple[Namespace, str]


class Tripwire:
    """For a connection or an open file, through which a second call would write a second time."""

    def _trip(self, *args: object, **named: object) -> Any:
        block()

    __getattr__ = __setattr__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _trip
    __call__ = __enter__ = __exit__ = __iter__ = __next__ = __len__ = _trip
    __eq__ = __hash__ = __repr__ = __reduce_ex__ = _trip

    def __bool__(self) -> bool:
        return True  # as in `connection = connection or connect()`


class WriteOnly(Tripwire):
    """For a container that may never be read. A memo is read, or it would save no work."""

    def __init__(self, writes: list[object]) -> None:
        vars(self)["_writes"] = writes

    def _write(self, *args: object, **named: object) -> None:
        vars(self)["_writes"].append(args)

    __setitem__ = add = append = extend = update = _write
    __bool__ = Tripwire._trip


@contextmanager
def replaced(stand_ins: Mapping[Variable, object]) -> Iterator[None]:
    """Gives the variables other values for the length of the block."""
    values = {(namespace, name): namespace.read()[name] for namespace, name in stand_ins}
    for (namespace, name), stand_in in stand_ins.items():
        namespace.assign(name, stand_in)
    try:
        yield
    finally:
        for (namespace, name), value in values.items():
            namespace.assign(name, value)
