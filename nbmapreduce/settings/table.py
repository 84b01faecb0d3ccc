"""The settings of Python and its libraries that change what a function gives. One row each."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from nbmapreduce.core import notebook_hash
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.settings import libraries, warning_filters
from nbmapreduce.settings.imports import after_import

DEFAULT_RECURSION_LIMIT = 1000  # a task needs some of it for itself, so it never gets less


class Setting(NamedTuple):
    """`read` and `write` take the module. Until that is imported, the value is `default`."""

    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    default: Any = None  # None: whatever the process has
    per_thread: bool = False
    waits: bool = False  # for the module's import, which most tasks never need


def _read_decimal(decimal: Any) -> tuple[Any, ...]:
    context = decimal.getcontext()
    traps = sorted([signal.__name__ for signal, on in context.traps.copy().items() if on])
    limits = context.Emin, context.Emax, context.capitals, context.clamp
    return context.prec, context.rounding, *limits, traps


def _write_decimal(decimal: Any, value: tuple[Any, ...]) -> None:
    context = decimal.getcontext()  # edited in place, since a variable may refer to it
    context.prec, context.rounding, context.Emin, context.Emax = value[:4]
    context.capitals, context.clamp, traps = value[4:]
    for signal in list(context.traps):
        context.traps[signal] = signal.__name__ in traps


def _read_print_options(numpy: Any) -> dict[str, Any]:
    options = numpy.get_printoptions()
    return {name: value for name, value in options.items() if name not in _FUNCTIONS}


def _read_locale(locale: Any) -> dict[str, str]:
    return {name: locale.setlocale(getattr(locale, name)) for name in _CATEGORIES}


def _write_locale(locale: Any, value: dict[str, str]) -> None:
    for name, chosen in value.items():
        locale.setlocale(getattr(locale, name), chosen)


# Not LC_CTYPE, which Python takes from its host as it starts.
_CATEGORIES = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")
_FUNCTIONS = ("formatter", "override_repr")
_TRAPS = ["DivisionByZero", "InvalidOperation", "Overflow"]

SETTINGS = {
    "decimal context": Setting(
        "decimal",
        _read_decimal,
        _write_decimal,
        (28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0, _TRAPS),
        per_thread=True,
    ),
    "NumPy error state": Setting(
        "numpy",
        lambda numpy: numpy.geterr(),
        lambda numpy, value: numpy.seterr(**value),
        {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
        per_thread=True,
    ),
    "NumPy print options": Setting(
        "numpy",
        _read_print_options,
        lambda numpy, value: numpy.set_printoptions(**value),
        per_thread=True,
    ),
    "NumPy 2.0's print options": Setting(  # which all threads share, unlike later versions'
        "numpy",
        lambda numpy: _read_print_options(numpy) if numpy.__version__.startswith("2.0.") else {},
        lambda numpy, value: numpy.set_printoptions(**value),
    ),
    "locale": Setting("_locale", _read_locale, _write_locale, dict.fromkeys(_CATEGORIES, "C")),
    "recursion limit": Setting(
        "sys",
        lambda _: sys.getrecursionlimit(),
        lambda _, value: sys.setrecursionlimit(max(value, DEFAULT_RECURSION_LIMIT)),
    ),
    "limit on an int's digits": Setting(
        "sys",
        lambda _: sys.get_int_max_str_digits(),
        lambda _, value: sys.set_int_max_str_digits(value),
    ),
    "limit on a CSV field": Setting(
        "_csv",
        lambda csv: csv.field_size_limit(),
        lambda csv, value: csv.field_size_limit(value),
        131072,
    ),
    "first weekday": Setting(
        "calendar",
        lambda calendar: int(calendar.firstweekday()),
        lambda calendar, value: calendar.setfirstweekday(value),
        0,
    ),
    "pandas options": Setting(
        "pandas", libraries.read_pandas, libraries.write_pandas, {}, waits=True
    ),
    "CSV dialects": Setting("csv", libraries.read_dialects, libraries.write_dialects, {}),
    "MIME types": Setting("mimetypes", libraries.read_types, libraries.write_types, [], waits=True),
    "warning filters": Setting("warnings", warning_filters.read, warning_filters.write),
    "hash secret": Setting(
        notebook_hash.__name__, lambda module: module.secret, lambda module, it: module.use(it)
    ),
}
_waiting: dict[str, Any] = {}


# Unlike `sys.modules`, this waits for an import that another thread has begun.
_imported = functools.cache(importlib.import_module)


def read(rows: Iterable[str]) -> dict[str, Any]:
    values = {}
    for name in rows:
        setting = SETTINGS[name]
        if setting.module in sys.modules:
            values[name] = setting.read(_imported(setting.module))
        elif setting.default is not None:
            values[name] = _waiting.get(name, setting.default)
    return values


def _write_waiting(name: str, module: Any) -> None:
    SETTINGS[name].write(module, _waiting.pop(name))


def write(values: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Only what differs is written, so a default imports nothing."""
    if values == current:
        return
    for name, value in values.items():
        if current.get(name) != value:
            setting = SETTINGS[name]
            if setting.waits and setting.module not in sys.modules:
                _waiting[name] = value
                after_import(setting.module, functools.partial(_write_waiting, name))
                continue
            try:
                setting.write(importlib.import_module(setting.module), value)
            except Exception as error:
                raise ClusterError(
                    f"A worker cannot take the notebook's {name}, {value!r}: {error}. "
                    "Give the workers the same environment as the notebook, or change the setting."
                ) from error
