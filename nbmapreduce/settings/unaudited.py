"""What a function may take from outside without any audit event, going by all that it reaches.

Erring costs little here: a function that only seems to read the clock just runs again.
"""

import dis
import functools
import os
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

from nbmapreduce.introspect.bytecode import facts_of, nested
from nbmapreduce.settings.reach import SCALARS, is_users

MOST_PATHS = 200
LONGEST_PATH = 4096
# The standard library's calls that ask the system something and raise no audit event.
_OF_TIME = frozenset(dir(sys.modules["time"])) - {"sleep", "strptime", "mktime", "struct_time"}
_OF_ANYTHING = frozenset(
    [
        "now",
        "utcnow",
        "today",
        "urandom",
        "SystemRandom",
        "uuid1",
        "uuid4",
        "stat",
        "lstat",
        "access",
        "readlink",
        "exists",
        "lexists",
        "isfile",
        "isdir",
        "is_file",
        "is_dir",
        "getsize",
        "getmtime",
        "getctime",
        "getatime",
    ]
)
_ALWAYS = frozenset(["secrets", "ctypes", "mmap", "dbm"])
_AUDITED = frozenset([*sys.stdlib_module_names, "numpy", "nbmapreduce"])


class Unaudited(NamedTuple):
    possible: bool = False  # it may read the clock, entropy, or a file through compiled code
    libraries: tuple[str, ...] = ()  # the installed packages that it uses
    paths: tuple[str, ...] = ()  # its strings that those might open as files


def unaudited(reached: Iterable[object]) -> Unaudited:
    names, modules, texts = set[str](), set[str](), set[str]()
    for value in reached:
        kind = type(value)
        if isinstance(value, str | os.PathLike):
            texts.add(str(value))
        elif kind in SCALARS:
            continue
        elif isinstance(value, ModuleType):
            modules.add(value.__name__)
        elif isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
            attributes, constants = _mentioned(value.__code__)
            names |= attributes
            texts |= constants
            modules.update(name for name, level, _ in facts_of(value.__code__).imports if not level)
        elif isinstance(value, type | FunctionType | BuiltinFunctionType):
            names.add(value.__name__)
            modules.add(value.__module__ or "builtins")
        else:
            modules.add(kind.__module__)
    tops = {str(module).partition(".")[0] for module in modules}
    libraries = tuple(sorted(top for top in tops - _AUDITED if not is_users(top)))
    possible = (
        not _OF_ANYTHING.isdisjoint(names)
        or not _ALWAYS.isdisjoint(tops)
        or ("time" in tops and any(name[0] != "_" for name in names & _OF_TIME))
        or ("numpy" in tops and not texts.isdisjoint(["now", "today"]))
    )
    paths = sorted(text for text in texts if len(text) < LONGEST_PATH) if libraries else []
    return Unaudited(possible or bool(libraries), libraries, tuple(paths[:MOST_PATHS]))


@functools.lru_cache(maxsize=2048)
def _mentioned(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes that it loads, and its strings."""
    steps = [step for part in nested(code) for step in dis.get_instructions(part)]
    loads = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    return (
        frozenset(step.argval for step in steps if step.opname in loads),
        frozenset(each for part in nested(code) for each in part.co_consts if type(each) is str),
    )
