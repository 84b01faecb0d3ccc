"""What a function may take from outside without any audit event, going by all that it reaches.

Erring costs little here: a function that only seems to read the clock just runs again.
"""

import dis
import functools
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

from nbmapreduce.closures.modules.places import Place, place_of_spec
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
_ALWAYS = frozenset(["secrets", "ctypes", "mmap", "dbm", "sqlite3"])
_AUDITED = frozenset([*sys.stdlib_module_names, "numpy", "nbmapreduce"])


class Unaudited(NamedTuple):
    possible: bool = False  # it may read the clock, entropy, or a file through compiled code
    libraries: tuple[str, ...] = ()  # the installed packages that it uses
    paths: tuple[str, ...] = ()  # its strings, which compiled code might open as files
    reads_unheard: bool = False  # it has such code


def unaudited(reached: Iterable[object]) -> Unaudited:
    names, modules, imported, texts = set[str](), set[str](), set[str](), set[str]()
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
            imported.update(
                name for name, level, _ in facts_of(value.__code__).imports if not level
            )
        elif isinstance(value, type | FunctionType | BuiltinFunctionType):
            names.add(value.__name__)
            modules.add(value.__module__ or "builtins")
        else:
            modules.add(kind.__module__)
    tops = {str(module).partition(".")[0] for module in modules | imported}
    # Nothing is known of what a module that only tasks import goes on to use.
    beyond = {name.partition(".")[0] for name in imported} - _AUDITED
    unseen = {top for top in beyond if top not in sys.modules}
    installed = {top for top in tops - _AUDITED if not is_users(top)}
    libraries = tuple(sorted(installed.union(filter(_is_installed, unseen))))
    possible = (
        not _OF_ANYTHING.isdisjoint(names)
        or ("time" in tops and any(name[0] != "_" for name in names & _OF_TIME))
        or ("numpy" in tops and not texts.isdisjoint(["now", "today"]))
    )
    # Even without a library, it may make a path for a later step that has one.
    short = (text for text in texts if 0 < len(text) < LONGEST_PATH)
    paths = sorted(short, key=lambda text: (os.sep not in text, "." not in text, text))
    unheard = bool(libraries or unseen) or not _ALWAYS.isdisjoint(tops)
    return Unaudited(possible or unheard, libraries, tuple(paths[:MOST_PATHS]), unheard)


def _is_installed(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and place_of_spec(spec) is Place.INSTALLED


@functools.lru_cache(maxsize=2048)
def _mentioned(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes that it loads, and its strings."""
    steps = [step for part in nested(code) for step in dis.get_instructions(part)]
    loads = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    return (
        frozenset(step.argval for step in steps if step.opname in loads),
        frozenset(each for part in nested(code) for each in part.co_consts if type(each) is str),
    )
