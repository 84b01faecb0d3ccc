"""Reading and writing libraries' tables of options, as their differences from a fresh import."""

import functools
import os
from typing import Any

from nbmapreduce.records import pickling

_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace"


def _pandas_options(pandas: Any) -> list[tuple[str, dict[str, Any], str, Any]]:
    """Each option's name, the dict and the key that hold it, and its default."""
    return _located(pandas._config.config, len(pandas._config.config._registered_options))


@functools.lru_cache(maxsize=1)
def _located(config: Any, count: int) -> list[tuple[str, dict[str, Any], str, Any]]:
    options = config._registered_options.items()
    return [(name, *config._get_root(name), option.defval) for name, option in options]


def read_pandas(pandas: Any) -> dict[str, bytes]:
    """Pickled, since an option may be a function. The plotting backend needs the kernel."""
    return {
        name: pickling.dumps(holder[key])
        for name, holder, key, default in _pandas_options(pandas)
        if holder[key] is not default and not name.startswith("plotting.")
    }


def write_pandas(pandas: Any, changed: dict[str, bytes]) -> None:
    for name, holder, key, default in _pandas_options(pandas):
        if not name.startswith("plotting."):
            holder[key] = pickling.loads(changed[name]) if name in changed else default


def _standard_dialects(csv: Any) -> dict[str, Any]:
    return {"excel": csv.excel, "excel-tab": csv.excel_tab, "unix": csv.unix_dialect}


def _parameters(dialect: Any) -> dict[str, Any]:
    parameters = {name: getattr(dialect, name) for name in _DIALECT.split()}
    return parameters | {"strict": getattr(dialect, "strict", False)}


def read_dialects(csv: Any) -> dict[str, dict[str, Any]]:
    return _changed_dialects(csv, *((name, csv.get_dialect(name)) for name in csv.list_dialects()))


@functools.lru_cache(maxsize=1)  # a registered dialect never changes
def _changed_dialects(csv: Any, *registered: tuple[str, Any]) -> dict[str, dict[str, Any]]:
    standard = {name: _parameters(dialect) for name, dialect in _standard_dialects(csv).items()}
    found = {name: _parameters(dialect) for name, dialect in registered}
    return {name: each for name, each in found.items() if each != standard.get(name)}


def write_dialects(csv: Any, changed: dict[str, dict[str, Any]]) -> None:
    standard = _standard_dialects(csv)
    for name, dialect in standard.items():
        csv.register_dialect(name, dialect)
    for name, parameters in changed.items():
        csv.register_dialect(name, **parameters)
    for name in set(csv.list_dialects()).difference(standard, changed):
        csv.unregister_dialect(name)


@functools.cache
def _hosts_types(mimetypes: Any) -> Any:
    fresh = mimetypes.MimeTypes(filter(os.path.isfile, mimetypes.knownfiles))
    fresh.read_windows_registry()
    return fresh.types_map


def read_types(mimetypes: Any) -> list[tuple[str, str, bool]]:
    """The arguments of `add_type`."""
    if mimetypes._db is None or mimetypes._db.types_map == _hosts_types(mimetypes):
        return []
    tables = zip((False, True), mimetypes._db.types_map, _hosts_types(mimetypes), strict=True)
    return [
        (kind, extension, strict)
        for strict, table, hosts in tables
        for extension, kind in sorted(table.items() - hosts.items())
    ]


def write_types(mimetypes: Any, added: list[tuple[str, str, bool]]) -> None:
    mimetypes.init()
    for arguments in added:
        mimetypes.add_type(*arguments)
