"""Whether the notebook itself calls `hash`, whose results for text hold in no other process."""

import ast
import builtins
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

from nbmapreduce.introspect.source import definition, own_nodes
from nbmapreduce.settings.reach import is_users


def notebook_calls_hash() -> bool:
    """In the code that is running or an earlier cell, or in a function that one of them calls."""
    seen: set[CodeType] = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_users(frame.f_globals.get("__name__")):
            variables = frame.f_globals | dict(frame.f_locals)
            if any(_calls_hash(tree, variables, seen) for tree in _trees(frame)):
                return True
        frame = frame.f_back
    return False


def _trees(frame: FrameType) -> Iterator[ast.AST]:
    code = frame.f_code
    if code.co_name != "<module>":
        yield from filter(None, [definition(code)])
        return
    cells = frame.f_globals.get("_ih") or ["".join(linecache.getlines(code.co_filename))]
    for cell in cells:
        with suppress(SyntaxError, ValueError):  # that cell never ran
            yield ast.parse(cell)


def _calls_hash(tree: ast.AST, variables: Mapping[str, Any], seen: set[CodeType]) -> bool:
    """A function that is only defined here, or handed to a Dataset, runs in tasks."""
    for node in own_nodes(ast.iter_child_nodes(tree)):
        if isinstance(node, ast.Call):
            called = _value(node.func, variables)
            # `map(hash, words)` calls it too.
            passed = node.args if called is map else ()
            for value in (called, *(_value(each, variables) for each in passed)):
                if value is builtins.hash or any(
                    _function_calls_hash(function, variables, seen)
                    for function in _functions(value)
                ):
                    return True
    return False


def _value(node: ast.AST, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return variables.get(node.id, vars(builtins).get(node.id))
    if isinstance(node, ast.Attribute):
        owner = _value(node.value, variables)
        return owner if _methods(owner) else inspect.getattr_static(owner, node.attr, None)
    return None


def _methods(value: object) -> list[FunctionType]:
    """All those of a user's class or instance, since they call each other."""
    classes = (value if isinstance(value, type) else type(value)).__mro__
    return [
        function
        for cls in classes
        if is_users(cls.__module__)
        for name, member in vars(cls).items()
        if isinstance(function := getattr(member, "__func__", member), FunctionType)
        if name != "__hash__"  # each process calls it anew for its own sets and dicts
    ]


def _functions(value: object) -> list[FunctionType]:
    if not isinstance(value, FunctionType):
        return _methods(value)
    return [value] if is_users(value.__globals__.get("__name__")) else []


def _function_calls_hash(
    function: FunctionType, outer: Mapping[str, Any], seen: set[CodeType]
) -> bool:
    code = function.__code__
    if code in seen:
        return False
    seen.add(code)
    tree = definition(code)
    enclosing = {name: outer[name] for name in code.co_freevars if name in outer}
    return tree is not None and _calls_hash(tree, function.__globals__ | enclosing, seen)
