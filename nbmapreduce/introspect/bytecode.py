"""What a code object refers to, and the source lines that travel with it for tracebacks."""

import dis
import functools
import linecache
import marshal
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

Import = tuple[str, int, tuple[str, ...]]  # the module, its leading dots, the names taken from it
GENERATED = "<string>"  # the file name of what `exec` and `dataclass` compile

_received_lines: dict[str, list[str]] = {}


class Facts(NamedTuple):
    """About a code object and all the code nested in it."""

    globals: tuple[str, ...]  # read or written, in order of appearance
    rebound: frozenset[str]  # the globals that it assigns
    names: frozenset[str]  # attributes too
    imports: tuple[Import, ...]
    last_line: int
    marshalled: bytes  # kept, since marshal's output varies with reference counts


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def positional_defaults(function: FunctionType) -> dict[str, object]:
    """By parameter, from the last one back."""
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))


def facts_of(code: CodeType) -> Facts:
    # Code objects that differ only in these two compare equal.
    return _facts_of(code, code.co_filename, code.co_qualname)


@functools.lru_cache(maxsize=2048)
def _facts_of(code: CodeType, filename: str, qualname: str) -> Facts:
    used: dict[str, None] = {}
    rebound: set[str] = set()
    names: set[str] = set()
    imports: list[Import] = []
    last_line = code.co_firstlineno
    for part in nested(code):
        names.update(part.co_names)
        last_line = max([last_line, *(end for _, end, _, _ in part.co_positions() if end)])
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                rebound.add(step.argval)
                used[step.argval] = None
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                used[step.argval] = None
            elif step.opname == "IMPORT_NAME":
                level, taken = steps[position - 2].argval, steps[position - 1].argval
                imports.append((step.argval, level, taken or ()))
    return Facts(
        tuple(used),
        frozenset(rebound),
        frozenset(names),
        tuple(imports),
        last_line,
        marshal.dumps(code),
    )


_STORES = {dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}


def assigns(code: CodeType) -> bool:
    """Whether it assigns to more than its local variables and items."""
    return any(not _STORES.isdisjoint(part.co_code[::2]) for part in nested(code))


def is_stateless(value: object) -> bool:
    """Whether it is code, whose variables have holders of their own."""
    if type(value) is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType | type | None)
    return isinstance(value, type | ModuleType) or (type(value) is FunctionType and not vars(value))


def assigned_together(module: CodeType, name: object) -> tuple[str, ...]:
    """All that the module's functions which assign `name` assign."""
    found: set[str] = set()
    for part in list(nested(module))[1:]:
        if name in part.co_names and part.co_name != "__init__":
            stored = {step.argval for step in dis.get_instructions(part) if step.opcode in _STORES}
            found |= stored if name in stored else set()
    return tuple(sorted(found))


def source_of(code: CodeType) -> str:
    """The code's own lines, and none of the rest of its cell or file."""
    if code.co_filename == GENERATED:
        return ""
    lines = linecache.getlines(code.co_filename)
    return "".join(lines[code.co_firstlineno - 1 : facts_of(code).last_line])


def receive_source(filename: str, first_line: int, source: str) -> None:
    """Put lines where tracebacks look for them."""
    received = [line + "\n" for line in source.removesuffix("\n").split("\n")]
    lines = _received_lines.setdefault(filename, [])
    end = first_line - 1 + len(received)
    lines += ["\n"] * (end - len(lines))
    lines[first_line - 1 : end] = received
    # With no time of change, linecache never checks the entry against the disk.
    linecache.cache[filename] = (0, None, lines, filename)
