"""Functions that look a variable up by its name, with `globals()` or `eval`.

The names in their text are captured. Any other that the notebook has is refused when it is asked
for, since a default would silently stand in for its value.
"""

import builtins
import re
import sys
from collections.abc import Iterator, MutableMapping
from types import CodeType
from typing import Any, NoReturn

from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.errors import UsageError
from nbmapreduce.introspect.bytecode import facts_of, nested

LOOKING_UP = frozenset(["eval", "exec", "globals"])
IMPORTING = frozenset(["import_module", "__import__"])


def texts_in(code: CodeType) -> list[str]:
    constants = [constant for part in nested(code) for constant in part.co_consts]
    flat = [each for c in constants for each in (c if type(c) in (tuple, frozenset) else [c])]
    return sorted({each for each in flat if type(each) is str})


def names_in_text(code: CodeType) -> list[str]:
    words = {word for text in texts_in(code) for word in re.findall(r"\w+", text)}
    return sorted(words.difference(code.co_varnames))


def _refuse(what: str) -> NoReturn:
    refusal = UsageError(
        f"A function looks up {what} while it runs, but only the notebook's variables that its "
        "code names are sent to the workers. Name the variable in the function, or put the "
        "choices in a dict and look them up there."
    )
    if scope := current_scope.get():
        scope.refusals.append(refusal)
    raise refusal


def guard_main() -> None:
    """A worker's `sys.modules["__main__"]` is not the notebook, and has none of its variables."""
    vars(sys.modules["__main__"]).setdefault("__getattr__", _missing_in_main)


def _missing_in_main(name: str) -> NoReturn:
    by_captured_code = sys._getframe(1).f_globals.get("__name__") == "__main__"
    if by_captured_code and current_scope.get() and not name.startswith("__"):
        _refuse(f"`__main__.{name}`")
    raise AttributeError(f"module '__main__' has no attribute {name!r}")


class _Globals(MutableMapping[str, Any]):
    def __init__(self, variables: dict[str, Any], notebooks: frozenset[str]) -> None:
        self.variables, self._notebooks = variables, notebooks

    def require(self, name: str) -> None:
        if name in self._notebooks and name not in self.variables:
            _refuse(f"`{name}`")

    def __getitem__(self, name: str) -> Any:
        self.require(name)
        return self.variables[name]

    def __setitem__(self, name: str, value: object) -> None:
        self.variables[name] = value

    def __delitem__(self, name: str) -> None:
        del self.variables[name]

    def __iter__(self) -> Iterator[str]:
        _refuse("all of globals()")

    def __len__(self) -> int:
        _refuse("all of globals()")


def guard(variables: dict[str, Any], notebooks: tuple[str, ...]) -> None:
    """Stored class definitions call this. `notebooks` names all the notebook's variables."""
    view = _Globals(variables, frozenset(notebooks))

    def guarded(run: Any) -> Any:
        def run_text(source: Any, names: Any = None, local_names: Any = None, /) -> Any:
            if names is None:
                names = view
                local_names = sys._getframe(1).f_locals if local_names is None else local_names
            if names is not view:
                return run(source, names, local_names)
            if not isinstance(source, CodeType):
                source = compile(
                    source.lstrip() if run is eval else source, "<string>", run.__name__
                )
            local_names = variables if local_names is None or local_names is view else local_names
            for name in facts_of(source).globals:
                if name not in local_names:
                    view.require(name)
            return run(source, variables, local_names)

        return run_text

    guards = {
        "globals": lambda: view,
        "eval": guarded(builtins.eval),
        "exec": guarded(builtins.exec),
    }
    variables |= {name: each for name, each in guards.items() if name not in notebooks}
