"""Saying which variable cannot travel to the workers, and what to do about it."""

import io
import types
from collections.abc import Iterator
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError

OPEN_IT_THERE = "Create it inside the function, or once per task in the __init__ of a task class."


class VariableRefused(UsageError):
    def __init__(self, label: str, problem: str) -> None:
        super().__init__(label, problem)
        self.label, self.problem = label, problem


class Refusal(Exception):
    """Gathers, as the pickler unwinds, the objects between a variable and what cannot travel."""

    def __init__(self, culprit: object, reason: BaseException | None = None) -> None:
        self.culprit, self.reason = culprit, reason
        self.trail: list[object] = []  # innermost first
        self.variable: str | None = None
        self.label: str | None = None  # of the module's variable that it was found in

    def explain(self, role: str) -> UsageError:
        kind = type(self.culprit)
        module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
        what, advice = f"a {module}{kind.__qualname__}", OPEN_IT_THERE
        if hasattr(kind, "_refuse_capture"):
            what, advice = f"a {kind.__name__}", kind._refuse_capture
        elif isinstance(self.culprit, io.IOBase):
            what = "a file handle"
            advice = "Open the file inside the function, or write results with write_text."
        elif isinstance(self.culprit, types.GeneratorType):
            advice = "Make a list of it first."
        elif isinstance(self.reason, RecursionError):
            what, advice = "nested too deeply to be pickled", "Use a flatter structure."
        path = self._path()
        if self.variable == self.label and self.label and not path:
            problem = f"it is {what}"
        elif self.variable:
            problem = f"it uses `{self.variable}{path}`, which is {what}"
        else:
            problem = f"its `{path.lstrip('.')}` is {what}" if path else f"it is {what}"
        if self.label:
            return VariableRefused(self.label, f"{problem}. {advice}")
        return UsageError(f"Cannot send {role} to the workers: {problem}. {advice}")

    def _path(self) -> str:
        if isinstance(self.reason, RecursionError):
            return ""
        trail = self.trail[::-1]
        depths = {id(value): depth for depth, value in enumerate(trail)}
        path, depth = "", 0
        while depth < len(trail) - 1:
            steps = [(depths.get(id(part), 0), label) for label, part in _parts(trail[depth])]
            deepest, label = max(steps, default=(0, ""))
            path += label if deepest > depth else ""
            depth = max(deepest, depth + 1)
        return path


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"[{brief(key)}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        fields = getattr(value, "_fields", None)
        for position, item in enumerate(value):
            yield f".{fields[position]}" if fields else f"[{position}]", item
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield ".__self__", value.__self__
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items():
            if isinstance(slot, types.MemberDescriptorType):
                yield f".{name}", getattr(value, name, None)
    yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())
