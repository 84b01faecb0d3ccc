"""What a function's bytecode does with each of its variables."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

CALLS = ("PRECALL", "KW_NAMES", "CALL", "CALL_KW")
COMPARISONS = ("is", "==", "in")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_DISPLAYS = ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET")


class Use(NamedTuple):
    path: tuple[str, ...]  # a variable and its attributes
    by: str  # one of COMPARISONS, the name of another instruction, or "" if it is only passed on
    then: int | None  # the comparison that takes the result, as `is` takes that of `nodes[0]`


class Uses(NamedTuple):
    """Of a code object and all the code nested in it."""

    uses: list[Use]
    globals: set[str]
    imports: dict[str, tuple[str, ...]]  # by local name, a module and perhaps its attribute
    comparisons: dict[int, tuple[str, list[str]]]  # each, and its operands that are bare variables


@functools.lru_cache(maxsize=1024)
def uses_of(code: CodeType) -> Uses:
    found = Uses([], set(), {}, {})
    pending = [code]
    for part in pending:
        pending += (each for each in part.co_consts if isinstance(each, CodeType))
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        module = ""
        for position, step in enumerate(steps):
            if step.opname.startswith(_LOADS):
                _add_load(found, step, _takers(steps, position), part)
            elif step.opname == "IMPORT_NAME":
                module = step.argval
                found.imports[str(steps[position + 1].argval)] = (module.partition(".")[0],)
            elif step.opname == "IMPORT_FROM":
                found.imports[str(steps[position + 1].argval)] = (module, step.argval)
    return found


def _add_load(
    found: Uses, load: dis.Instruction, takers: Iterator[dis.Instruction], code: CodeType
) -> None:
    names = load.argval if isinstance(load.argval, tuple) else (load.argval,)
    found.globals.update(names if load.opname == "LOAD_GLOBAL" else ())
    attributes: list[str] = []
    by, then = "", None
    for taker in takers:
        operation = _operation(taker)
        if operation in COMPARISONS:
            then = hash((code, taker.offset))
            _, variables = found.comparisons.setdefault(then, (operation, []))
            variables += () if by or attributes else names
            by = by or operation
            break
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if by:
                break
            attributes.append(taker.argval)
        elif operation not in _DISPLAYS:
            by = by or operation
    found.uses.extend(Use((name, *attributes), by, then) for name in names)


def _takers(steps: list[dis.Instruction], position: int) -> Iterator[dis.Instruction]:
    """The instructions of the ever larger expressions that contain this one."""
    start, end = _span(steps[position])
    for later in range(position + 1, len(steps)):
        first, last = _span(steps[later])
        if first <= start and end <= last and (first, last) != (start, end):
            yield steps[later]
            start, end = first, last


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (number or 0 for number in step.positions or [0] * 4)
    return (line, column), (end_line, end_column)


def _operation(step: dis.Instruction) -> str:
    if step.opname == "COMPARE_OP" and step.argval in ("==", "!="):
        return "=="
    return {"IS_OP": "is", "CONTAINS_OP": "in"}.get(step.opname, step.opname)
