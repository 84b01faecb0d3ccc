"""The part of Python that is known to have no side effects, and running it on whole columns.

An operation's name is its Python source, so this defines the answer that its op must give.
"""

import builtins
import collections
import datetime
import decimal
import fractions
import functools
import importlib
import itertools
import json
import math
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

NoneType = type(None)
MAX_RANGE = 10_000
MAX_LISTED = 100_000

# Rows may share one of these objects, since nothing can change it.
IMMUTABLE: frozenset[type] = frozenset(
    {NoneType, bool, int, float, complex, str, bytes, range, slice, re.Pattern, re.Match}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone}
    | {decimal.Decimal, fractions.Fraction, type(datetime.date.min.isocalendar())}
)
# No operation below runs a user's code on these or changes them. A defaultdict is not one.
PLAIN = IMMUTABLE | {tuple, list, dict, set, frozenset, collections.Counter}

METHODS = frozenset(
    {name for name in dir(str) if not name.startswith("_")}
    | {"get", "decode", "hex", "most_common", "is_integer", "bit_length", "bit_count"}
    | {"union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"}
    | {"search", "match", "fullmatch", "findall", "sub"}
    | {"group", "groups", "groupdict", "start", "end", "span"}
    | {"date", "time", "weekday", "isoweekday", "isoformat", "strftime", "total_seconds"}
    | {"timestamp", "toordinal", "isocalendar", "astimezone", "timetuple", "quantize"}
    | {"copy", "total", "symmetric_difference", "to_bytes", "hexdigest", "digest"}
)
# Those of NumPy's arrays. A second argument may be an array to write to.
ARRAY_METHODS = frozenset(
    {"sum", "mean", "std", "var", "prod", "min", "max", "argmin", "argmax", "any", "all", "dot"}
    | {"tolist", "item", "astype", "round", "cumsum", "argsort", "flatten", "reshape", "tobytes"}
)
VIEWS = frozenset({"keys", "values", "items", "finditer"})  # only as something to loop over

_BUILTINS = (
    "abs all any ascii bin bool chr dict divmod float format frozenset hex int len list max min "
    "oct ord pow range repr round set slice sorted str sum tuple bytes complex"
)
FUNCTIONS: dict[Any, str] = {
    **{getattr(builtins, name): name for name in _BUILTINS.split()},
    **{
        value: f"math.{name}"
        for name, value in vars(math).items()
        if callable(value) and not name.startswith("_")
    },
    str.maketrans: "str.maketrans",
    int.from_bytes: "int.from_bytes",
    bytes.fromhex: "bytes.fromhex",
    dict.fromkeys: "dict.fromkeys",
    json.loads: "json.loads",
    json.dumps: "json.dumps",
    fractions.Fraction: "fractions.Fraction",
    collections.Counter: "collections.Counter",
    decimal.Decimal: "decimal.Decimal",
    datetime.date: "datetime.date",
    datetime.date.fromisoformat: "datetime.date.fromisoformat",
    datetime.timedelta: "datetime.timedelta",
    datetime.datetime: "datetime.datetime",
    datetime.datetime.strptime: "datetime.datetime.strptime",
    datetime.datetime.fromisoformat: "datetime.datetime.fromisoformat",
    datetime.datetime.fromtimestamp: "datetime.datetime.fromtimestamp",
}
# These are known by name, since a job that has no use for them should not import their modules.
_BY_NAME = {
    "base64": "b64encode b64decode urlsafe_b64encode urlsafe_b64decode",
    "binascii": "crc32 hexlify unhexlify",
    "bisect": "bisect_left bisect_right",
    "calendar": "isleap monthrange weekday timegm",
    "fnmatch": "fnmatchcase",
    "hashlib": "md5 sha1 sha224 sha256 sha384 sha512 sha3_256 blake2b blake2s",
    "heapq": "nlargest nsmallest",
    "html": "escape unescape",
    "os.path": "basename dirname splitext split join normpath",
    "re": "escape",
    "statistics": "mean fmean median median_low median_high mode stdev pstdev variance pvariance",
    "string": "capwords",
    "textwrap": "shorten wrap fill dedent",
    "unicodedata": "normalize category combining name",
    "urllib.parse": "quote unquote unquote_plus parse_qs parse_qsl urlparse urlsplit",
    "zlib": "crc32 adler32",
    "numpy": """array asarray zeros ones full zeros_like ones_like arange append concatenate
        add subtract multiply divide power square sqrt abs sign exp log log2 log10 log1p sin cos
        tan tanh arcsin arccos arctan2 radians floor ceil round clip minimum maximum isnan where
        dot inner outer matmul sum prod mean std var median percentile min max argmin argmax any
        all count_nonzero cumsum diff sort argsort unique array_equal allclose""",
    "numpy.linalg": "norm",
}
# What those give, which nothing that compiles can change.
_RESULTS = {
    "_hashlib": "HASH",
    "_blake2": "blake2b blake2s",
    "urllib.parse": "ParseResult SplitResult",
}


def library_name(function: Any) -> str | None:
    """What an operation calls one of the functions that are known by name."""
    for module, names in _BY_NAME.items() if callable(function) else ():
        for name in names.split() if module in sys.modules else ():
            if getattr(sys.modules[module], name, None) is function:
                return f"{module}.{name}"
    return None


def calls_helper(operation: str) -> bool:
    """Whether it calls a function of the user's as written, which its first operand holds."""
    return "{}[0]" in operation


def is_plain(kind: type) -> bool:
    if kind in PLAIN or is_fixed(kind):
        return True
    return kind.__module__ == "numpy" and kind.__name__ == "ndarray"


def is_fixed(kind: type) -> bool:
    """Whether no operation changes a value of this type, so that rows may share one."""
    if kind.__module__ == "numpy":
        return hasattr(kind, "is_integer") or kind.__name__ == "bool"
    return kind in IMMUTABLE or kind.__name__ in _RESULTS.get(kind.__module__, "").split()


def is_immutable(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_immutable, value))
    return type(value) in IMMUTABLE


class Declined(Exception):
    """The function itself may well not raise here, but only it can go on."""


def unpack(value: Any, count: int) -> tuple[Any, ...]:
    if len(value) != count:
        raise ValueError
    return tuple(value)


def pair(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list):
        raise TypeError
    return unpack(value, 2)


def returned(value: Any) -> list[Any]:
    """What a mapper that does not yield may return."""
    if value is not None and type(value) is not list:
        raise TypeError
    return value or []


def immutable(value: Any) -> Any:
    if not is_fixed(type(value)) and type(value) is not tuple:
        raise Declined
    return value


def field(value: Any, name: str) -> Any:
    """An attribute that is data. A method would be bound to a copy of the value."""
    if callable(found := getattr(value, name)):
        raise Declined
    return found


def updated(old: Any, new: Any) -> dict[Any, Any]:
    return {**old, **new}


def missing(counts: Any, key: Any) -> Any:
    """What `counts[key] += ...` starts from, for a key that is not there."""
    return counts[key]


def popped(container: Any, *arguments: Any) -> Any:
    return _own_copy(container).pop(*arguments)


def after_pop(container: Any, *arguments: Any) -> Any:
    (rest := _own_copy(container)).pop(*arguments)
    return rest


def _own_copy(container: Any) -> Any:
    if type(container) not in (list, dict, collections.Counter):  # a set's may have another order
        raise Declined
    return container.copy()


def add_up(items: list[Any], total: Any) -> Any:
    """`total += item` in a loop. From 3.12, `sum` rounds floats differently."""
    for item in items:
        total = total + item
    return total


def looped(numbers: range) -> list[int]:
    """A range that is about to be looped over. A long one is left to the function itself."""
    if len(numbers) > MAX_RANGE:
        raise Declined
    return list(numbers)


def listed(iterator: Iterable[Any]) -> list[Any]:
    """The same for an iterator that may give far more than it takes."""
    if len(items := list(itertools.islice(iterator, MAX_LISTED))) == MAX_LISTED:
        raise Declined
    return items


def unchanging(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A call that gets copies. If it changes one, the record is left to the function itself."""
    if is_immutable((*arguments, *keywords.values())):
        return function(*arguments, **keywords)
    try:
        copies = pickle.loads(pickle.dumps((arguments, keywords)))
        before, result = pickle.dumps(copies), function(*copies[0], **copies[1])
    except Exception:  # perhaps after a change, which a handler would see
        raise Declined from None
    if pickle.dumps(copies) != before:
        raise Declined
    return result


def with_field(instance: Any, name: str, value: Any) -> Any:
    """`instance.name = value`. Only its op can do that, and only to an instance not yet made."""
    raise Declined


def overwritten(old: Any, new: Any) -> Any:
    """What `old += ...` leaves in an array, given `old + ...`, where the two are sure to agree.

    With more than one axis, each item of the array would be a view that sees the change.
    """
    if (type(new), new.dtype, new.shape) != (type(old), old.dtype, (old.size,)):
        raise Declined
    return new


def best_by(choose: Callable[..., Any], count: int, items: list[Any], keys: list[Any]) -> Any:
    return [items[i] for i in choose(count, range(len(items)), key=keys.__getitem__)]


def runs(items: list[Any], keys: list[Any]) -> list[tuple[Any, list[Any]]]:
    """`itertools.groupby`, with each group as a list."""
    groups = itertools.groupby(range(len(items)), keys.__getitem__)
    return [(key, [items[i] for i in places]) for key, places in groups]


def first_by(choose: Callable[..., int], items: list[Any], keys: list[Any]) -> Any:
    return items[choose(range(len(items)), key=keys.__getitem__)]


def sorted_by(items: list[Any], keys: list[Any], reverse: bool) -> list[Any]:
    return [items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


_NAMES = {
    value.__name__: value
    for value in (collections, datetime, decimal, fractions, itertools, json, math)
    + (listed, unchanging, with_field, overwritten, best_by, missing, popped, after_pop, runs)
    + (unpack, pair, returned, immutable, field, updated, add_up, looped, first_by, sorted_by)
}


@functools.lru_cache(maxsize=1024)
def _loop(operation: str, varying: tuple[bool, ...]) -> Callable[..., None]:
    names = [f"_{position}" for position in range(len(varying))]
    columns = ", ".join(name for name, varies in zip(names, varying, strict=True) if varies)
    fixed = ", ".join(name for name, varies in zip(names, varying, strict=True) if not varies)
    namespace: dict[str, Any] = dict(_NAMES)
    for package in {name.partition(".")[0] for name in [*_BY_NAME, "csv", "io"]}:
        if f"{package}." in operation:
            namespace[package] = importlib.import_module(package)
    exec(
        f"def loop(rows, results, failed, {fixed}):\n"
        f"    for {columns or '_'} in rows:\n"
        f"        try:\n"
        f"            results.append({operation.format(*names)})\n"
        f"        except Exception as error:\n"
        f"            failed[len(results) + len(failed)] = type(error)\n",
        namespace,
    )
    loop: Callable[..., None] = namespace["loop"]
    return loop


def each(
    operation: str, arguments: Sequence[Any], varying: tuple[bool, ...], size: int
) -> tuple[list[Any], list[int]]:
    """The results for the rows that have one, and the rows that raise. Columns are lists."""
    columns = [column for column, varies in zip(arguments, varying, strict=True) if varies]
    fixed = [value for value, varies in zip(arguments, varying, strict=True) if not varies]
    rows: Iterable[Any] = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    results: list[Any] = []
    failed: dict[int, type] = {}
    _loop(operation, varying)(rows if columns else range(size), results, failed, *fixed)
    return results, list(failed)


def errors(operation: str, columns: Sequence[list[Any]]) -> list[type | None]:
    """For each row, the class of its error, if the function itself would meet the same."""
    failed: dict[int, type] = {}
    rows = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    _loop(operation, (True,) * len(columns))(rows, [], failed)
    unsure = Declined, FloatingPointError, MemoryError, RecursionError
    found = map(failed.get, range(len(columns[0])))
    return [None if kind in unsure else kind for kind in found]
