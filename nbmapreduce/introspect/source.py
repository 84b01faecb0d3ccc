"""A function's syntax tree, proven to be the one that its code object was compiled from."""

import __future__

import ast
import functools
import itertools
import linecache
import pickle
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeGuard, cast

from nbmapreduce.introspect.bytecode import nested
from nbmapreduce.introspect.libraries import PACKAGE_FOLDER, is_library_file

Definition = ast.FunctionDef | ast.Lambda
Finder = Callable[[CodeType], Definition | None]

UNBOUND: Any = object()

_lock = threading.RLock()  # `catch_warnings` in two threads could leave warnings off for good


def is_users(function: Any) -> TypeGuard[FunctionType]:
    """A Python function whose source is worth reading. Libraries' files are slow to parse.

    nbmapreduce's own functions count as the user's, since it declares some steps itself.
    """
    if type(function) is not FunctionType:
        return False
    filename = function.__code__.co_filename
    return filename.startswith(PACKAGE_FOLDER) or not is_library_file(filename)


def definition(code: CodeType) -> Definition | None:
    """The node that compiles to this very code.

    None where there is no source, as under `exec`, or where the source has changed since.
    """
    with _lock:
        try:
            return _definition(code, code.co_filename)
        except RecursionError:
            return None


@functools.lru_cache(maxsize=1024)
def _definition(code: CodeType, filename: str) -> Definition | None:
    linecache.checkcache(filename)  # a module may have been edited and reloaded
    statements = _statements("".join(linecache.getlines(filename)))
    for statement in statements:
        # IPython compiles a cell's statements one by one, and `import` compiles a whole file.
        # The bytecode for calling a function of an imported module differs between the two.
        for unit, node in itertools.product(
            [(statement,), statements], _namesakes(statement, code)
        ):
            if _code_of(node, unit, code) == code:
                return None if _is_mangled(node, code) else node
    return None


def _code_of(node: Definition, unit: tuple[ast.stmt, ...], code: CodeType) -> CodeType | None:
    """What one of the code's namesakes compiles to, as a part of these statements.

    A code object is known only by its name and first line. So the other lambdas of that line move
    to the next, in a copy, and the outermost code that is left on the line is the node's.
    """
    unit = tuple(_without_rivals(statement, node, code) for statement in unit)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | code.co_flags & __future__.annotations.compiler_flag
    return next((made for made in _compiled(unit, flags) if _label(made) == _label(code)), None)


def _without_rivals(statement: ast.stmt, node: Definition, code: CodeType) -> ast.stmt:
    # The lambdas in the node's body stay where they are, being part of its code.
    kept = {node, *(inner for part in statements_of(node) for inner in _namesakes(part, code))}
    rivals = [other for other in _namesakes(statement, code) if other not in kept]
    if rivals:
        statement, rivals = pickle.loads(pickle.dumps((statement, rivals)))
    for rival in rivals:
        rival.lineno = rival.end_lineno = code.co_firstlineno + 1
        rival.col_offset = rival.end_col_offset = 0
    return statement


def _namesakes(statement: ast.stmt, code: CodeType) -> list[Definition]:
    """The functions with the code's name and first line. Only lambdas can be several."""
    if not _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
        return []
    return [
        node
        for node in ast.walk(statement)
        if isinstance(node, Definition)
        and (getattr(node, "name", "<lambda>"), _first_line(node)) == _label(code)
    ]


def _label(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _is_mangled(node: Definition, code: CodeType) -> bool:
    """In a class, `__x` means `_Class__x`, which the node by itself does not say."""
    written = {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}
    private = {name for name in written if name.startswith("__") and not name.endswith("__")}
    for part in nested(code):
        private.difference_update(part.co_names, part.co_varnames)
    return bool(private)


@functools.lru_cache(maxsize=32)
def _statements(text: str) -> tuple[ast.stmt, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return tuple(ast.parse(text).body)
    except (SyntaxError, ValueError, RecursionError):
        return ()


@functools.lru_cache(maxsize=64)
def _compiled(statements: tuple[ast.stmt, ...], flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.Module(list(statements), [])
            return list(nested(compile(module, "<source>", "exec", flags, dont_inherit=True)))[1:]
    except (SyntaxError, ValueError, RecursionError):
        return []


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def resolve(function: FunctionType, name: str) -> Any:
    """The object that a name which is not local means to the function, or UNBOUND."""
    free = function.__code__.co_freevars
    if name in free and function.__closure__:
        try:
            return function.__closure__[free.index(name)].cell_contents
        except ValueError:
            return UNBOUND
    if name in function.__globals__:
        return function.__globals__[name]
    return cast(Any, function).__builtins__.get(name, UNBOUND)


def statements_of(node: Definition) -> list[ast.stmt]:
    """The body without its docstring. A lambda's is one `return`."""
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body[ast.get_docstring(node, clean=False) is not None :]


def parameters_of(node: Definition) -> list[str]:
    return [argument.arg for argument in node.args.posonlyargs + node.args.args]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node, apart from those inside nested functions."""
    pending: list[ast.AST] = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


@functools.lru_cache(maxsize=1024)
def is_generator(node: Definition) -> bool:
    return any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own_nodes(statements_of(node)))
