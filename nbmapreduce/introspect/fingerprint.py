"""The identity of code: the same in a new kernel, whatever its file, lines and comments."""

import dis
import functools
import inspect
from types import CodeType
from typing import Any

import xxhash

from nbmapreduce.introspect.bytecode import nested

# From Python 3.14, the attribute of a class that works out its annotations. Its closure holds the
# whole class, so whoever describes a class's methods must leave it out.
ANNOTATE = "__annotate_func__"
_FIRST_LINE = "__firstlineno__"  # from Python 3.13, the body of a class stores its line number
_MOST_BITS = 14_284  # `ascii` refuses an int of over 4,300 digits


@functools.lru_cache(maxsize=4096)
def fingerprint(code: CodeType) -> str:
    """Equal for two code objects that differ only in their name and their place in a file."""
    described = outline(code), [_bindings(part) for part in nested(code)]
    return xxhash.xxh3_128_hexdigest(ascii(described).encode())


def outline(constant: Any) -> object:
    """A code object, or one of its constants, as data whose `ascii` is the same in every process.

    The class tokens in stored records are digests of this, so its form must not change. What else
    tells code apart belongs in `_bindings`.
    """
    if isinstance(constant, CodeType):
        if _FIRST_LINE in constant.co_names:
            return _without_first_line(constant)
        names = constant.co_names, constant.co_varnames
        return constant.co_code, *names, outline(constant.co_consts)
    if type(constant) is tuple:
        return list(map(outline, constant))
    if type(constant) is frozenset:  # its order varies with the process's hash seed
        return sorted(ascii(outline(item)) for item in constant)
    if type(constant) is int and constant.bit_length() > _MOST_BITS:
        return hex(constant)
    return constant


def _without_first_line(body: CodeType) -> object:
    """The instructions of a class's body, less the one that loads its line number."""
    steps = [(step.opname, step.argval) for step in dis.get_instructions(body)]
    return [
        outline(step)
        for step, following in zip(steps, [*steps[1:], None], strict=True)
        if following != ("STORE_NAME", _FIRST_LINE)
    ]


def _bindings(code: CodeType) -> object:
    """What an outline omits: how arguments, variables and errors find their places."""
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars
    # An outline writes both tuples and sets as lists.
    sets = [place for place, each in enumerate(code.co_consts) if type(each) is frozenset]
    return signature, code.co_cellvars, code.co_freevars, code.co_exceptiontable, sets
