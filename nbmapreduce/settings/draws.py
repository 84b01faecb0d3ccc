"""A task's random numbers: each step has generators of its own, seeded for the partition."""

import functools
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from nbmapreduce.core import generators, outside
from nbmapreduce.core.generators import NUMPY, PYTHON, Name, route
from nbmapreduce.core.turn import Turn
from nbmapreduce.introspect.bytecode import nested
from nbmapreduce.settings.imports import after_import

if TYPE_CHECKING:
    from nbmapreduce.settings.step import StepSettings

_numpy_turn = Turn()
_PLAIN = "without_stream"


class Stream(dict[Name, Any]):
    """One step's generators, each made at its first use. It is a `generators.Route`."""

    def __init__(self, seeds: dict[str, int], partition: int, undo: ExitStack) -> None:
        self._seeds, self._partition, self._undo = seeds, partition, undo
        self._generators: dict[str, Any] = {}

    def __missing__(self, name: Name) -> Any:
        function = self[name] = self._function(*name)
        return function

    def _function(self, module: str, name: str) -> Any:
        if name == "default_rng":
            return self._default_rng
        if module not in self._generators and name != "seed":  # or the step's seed plays no part
            outside.note(module)
        generator = self._generators.get(module) or self._make(module)
        if module == NUMPY:
            if name in ("seed", "set_state"):
                return getattr(self._borrow_numpy(), name)
            if name in ("sample", "ranf"):
                name = "random_sample"
        return getattr(generator, name)

    def _make(self, module: str) -> Any:
        seed = self._seeds[module] << 32 | self._partition
        if module == PYTHON:
            made = random.Random(seed)
        else:
            numpy = import_module(NUMPY)
            made = numpy.RandomState(numpy.MT19937(seed))
        return self._generators.setdefault(module, made)

    def _default_rng(self, seed: Any = None) -> Any:
        seed = list(self[NUMPY, "bytes"](16)) if seed is None else seed
        return generators.originals(NUMPY)["default_rng"](seed)

    def _borrow_numpy(self) -> Any:
        """A step that seeds NumPy expects SciPy and scikit-learn to follow.

        They hold the hidden generator itself, so the step has that until its task ends.
        """
        hidden = generators.hidden(NUMPY)
        if self._generators[NUMPY] is not hidden:
            _numpy_turn.take(threading.current_thread(), self._undo)
            self._undo.callback(hidden.set_state, hidden.get_state(legacy=False))
            self._generators[NUMPY] = hidden
            self.clear()
        return hidden


class Draws:
    """Gives each draw in a task to the step that made it."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._loaded: list[tuple[object, StepSettings, Callable[[], int]]] = []
        self._by_code: dict[int, tuple[CodeType, Stream]] = {}
        self._other: Stream | None = None
        self._trial: Stream | None = None

    @contextmanager
    def routed(self) -> Iterator[None]:
        """Surrounds the task."""
        if NUMPY not in sys.modules:  # the task may import it, through pandas for one
            after_import(NUMPY, _intercept_in_task)
        token = route.set(self)
        try:
            with self._undo:
                yield
        finally:
            route.reset(token)
            self._loaded.clear()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For trial calls, which must not use up any step's numbers."""
        outer, self._trial = self._trial, Stream({PYTHON: 0, NUMPY: 0}, 0, self._undo)
        try:
            yield
        finally:
            self._trial = outer

    def assign(self, function: Any, step: "StepSettings", partition: Callable[[], int]) -> Any:
        """The function to call. One that is known to draw is wrapped, and others cost nothing."""
        if NUMPY in step.draws:
            import_module(NUMPY)
        generators.intercept()  # loading the function may have imported NumPy's
        if not step.draws or isinstance(function, type):
            self._loaded.append((function, step, partition))
            return function
        stream = Stream(step.seeds, partition(), self._undo)

        def drawing(*args: Any, **named: Any) -> Any:
            current = stream if self._trial is None else self._trial
            token = route.set(current)
            try:
                result = function(*args, **named)
            finally:
                route.reset(token)
            kind: type = type(result)
            return _resumed(result, current) if _is_lazy(kind) else result

        vars(drawing)[_PLAIN] = function
        return drawing

    def __getitem__(self, name: Name) -> Any:
        """For a draw by a library or a task class: the step is the nearest one on the stack."""
        if self._trial is not None:
            return self._trial[name]
        if outside.is_importing_library():  # as SciPy does, in one task of each process
            return generators.originals(name[0])[name[1]]
        while self._loaded:
            function, step, partition = self._loaded.pop(0)
            self._other = Stream(step.seeds, partition(), self._undo)
            for code in _code_of(function):
                self._by_code.setdefault(id(code), (code, self._other))
        frame: FrameType | None = sys._getframe(2)
        while frame and id(frame.f_code) not in self._by_code:
            frame = frame.f_back
        if frame:
            return self._by_code[id(frame.f_code)][1][name]
        if self._other is None:
            self._other = Stream({PYTHON: 0, NUMPY: 0}, _entropy(), self._undo)
        return self._other[name]


def without_stream(function: Any) -> Any:
    """The user's own function, given what `Draws.assign` returned."""
    return vars(function).get(_PLAIN, function) if type(function) is FunctionType else function


@contextmanager
def drawing_for_call(step: "StepSettings", partition: int, number: int) -> Iterator[None]:
    """Calls that overlap draw in no fixed order, so each has generators of its own."""
    seeds = {module: seed << 64 | number for module, seed in step.seeds.items()}
    with ExitStack() as undo:
        route.set(Stream(seeds, partition, undo))
        yield


def _intercept_in_task(_: object) -> None:
    if route.get() is not None:
        generators.intercept()


def _entropy() -> int:
    return random.SystemRandom().getrandbits(64)


@functools.lru_cache(maxsize=256)
def _is_lazy(kind: type) -> bool:
    return hasattr(kind, "__next__") and kind.__module__ in ("builtins", "itertools")


def _resumed(iterator: Iterator[Any], stream: Stream) -> Iterator[Any]:
    """A generator draws when it is resumed, and other steps run in between."""
    while True:
        token = route.set(stream)
        try:
            item = next(iterator)
        except StopIteration:
            return
        finally:
            route.reset(token)
        yield item


def _code_of(function: Any) -> Iterator[CodeType]:
    function = getattr(function, "func", None) or getattr(function, "__func__", function)
    classes = (function if isinstance(function, type) else type(function)).__mro__
    for member in (function, *(member for cls in classes for member in vars(cls).values())):
        if isinstance(member, FunctionType):
            yield from nested(member.__code__)
