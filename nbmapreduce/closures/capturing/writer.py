"""The state of one pickle while it is written, and the instructions that the other files emit.

A pickle is a small program. Besides building values, ours call the functions in `rebuild.py` for
their effects, such as setting a function's global variable.
"""

import functools
import io
import pickle
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from nbmapreduce.closures import classes
from nbmapreduce.closures.capturing import bulk
from nbmapreduce.closures.capturing.refusals import Refusal
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling

PythonPickler: Any = pickle._Pickler  # unlike the one in C, it lets `save` be overridden
# By an object's id, the module and the variable that hold it, and its index if that is a list.
References = Mapping[int, tuple[str, str, int | None]]


class PickleOptions(NamedTuple):
    role: str  # such as "the mapper", for errors
    # By id, shared by all the pickles of one capture, so that each large value is serialised once.
    packed: dict[int, tuple[bulk.Packed, object]]
    private: type | None = None  # a task class, of which each load makes its own copy
    in_record: bool = False  # a record has no blobs beside it, and its classes are defined already
    references: References = types.MappingProxyType({})  # objects to refer to instead of copying
    copied: Collection[int] = ()  # the ids of functions to copy, though they seem importable
    fragile: bulk.Fragile | None = None


class Pickled:
    """A pickle, and what must travel with it."""

    def __init__(self) -> None:
        self.data = b""
        self.large: dict[str, Blob] = {}  # the values over 1 MB, by blob id
        self.classes: dict[str, type] = {}  # by token
        self.modules: set[str] = set()
        self.stateful = False  # some class depends on variables
        self.objects: Collection[int] = ()  # the ids of the objects that it copies
        self.individuals: list[object] = []  # those of them that are compared by identity


class Writer(PythonPickler):  # type: ignore[misc]
    def __init__(self, options: PickleOptions, packs: bool) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, pickling.PROTOCOL)
        self.options, self.result = options, Pickled()
        self.packs = packs  # data may be handed to the pickler in C
        self.variable = options.role  # the one whose value is being written
        self.open_classes: list[type] = []  # written empty, and not yet filled
        self.namespaces: dict[int, Any] = {}  # by the id of a function's globals
        self._postponed: list[Callable[[], None]] = []
        self._written: set[tuple[int, str]] = set()

    def call(self, function: Callable[..., object], *args: object) -> None:
        """Have the function called when the pickle is loaded."""
        self.save_reduce(function, args)
        self.write(pickle.POP)

    def assign(self, label: str | None, setter: Callable[..., object], *args: object) -> None:
        """Have a setter called, whose last argument is the value of the variable `label`."""
        value = args[-1]
        if self.open_classes and not (
            isinstance(value, classes.CODE) or classes.is_constant(value)
        ):
            # Data may hold instances of the open class, and hashing those takes its methods.
            self._postponed.append(functools.partial(self.assign, label, setter, *args))
            return
        outer, self.variable = self.variable, label or self.variable
        try:
            self.call(setter, *args)
        except Refusal as refusal:
            if refusal.variable is None and label:
                refusal.variable = label
                del refusal.trail[-1]  # the setter's arguments
            raise
        self.variable = outer

    def assign_postponed(self) -> None:
        """Write the assignments that were waiting for every class to be filled."""
        while self._postponed and not self.open_classes:
            postponed, self._postponed = self._postponed, []
            for assign in postponed:
                assign()

    def first_time(self, owner: object, name: str = "") -> bool:
        """Whether this part of `owner` has yet to be written. Asking marks it as written."""
        count = len(self._written)
        self._written.add((id(owner), name))
        return len(self._written) > count

    @contextmanager
    def without_packing(self) -> Iterator[None]:
        packs, self.packs = self.packs, False
        yield
        self.packs = packs
