"""Finding the modules that lie beside the notebook, and the source that it runs of each."""

import functools
import importlib.util
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from nbmapreduce.closures.lookups import IMPORTING, texts_in
from nbmapreduce.closures.modules.importer import ShippedLoader, ShippedModule
from nbmapreduce.closures.modules.places import Place, place_of, place_of_spec
from nbmapreduce.core.errors import MapReduceWarning, UsageError
from nbmapreduce.introspect.bytecode import Import, facts_of, nested
from nbmapreduce.introspect.fingerprint import fingerprint


def imported_names(imports: Iterable[Import], package: str | None) -> Iterator[str]:
    """The modules that these statements may import."""
    for name, level, taken in imports:
        try:
            name = importlib.util.resolve_name("." * level + name, package)
        except ImportError:  # it fails in the same way when it runs
            continue
        yield name
        yield from (f"{name}.{attribute}" for attribute in taken)


def mentioned_submodules(module: ModuleType, names: frozenset[str]) -> Iterator[str]:
    """`import a.b` binds only `a`, so code that says `a.b` needs more than that import."""
    for name in sorted(names):
        full_name = f"{module.__name__}.{name}"
        if submodule := sys.modules.get(full_name):
            yield full_name
            yield from mentioned_submodules(submodule, names)


def _find_spec(name: str, specs: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this imports no parent package.

    `specs` are those found so far, since many names have one package.
    """
    if name not in specs:
        specs[name] = _search(name, specs)
    return specs[name]


def _search(name: str, specs: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None) if name != "__main__" else None
    parent_name = name.rpartition(".")[0]
    if not parent_name:
        return importlib.util.find_spec(name)
    parent = _find_spec(parent_name, specs)
    if not parent or not parent.submodule_search_locations:
        return None
    if place_of_spec(parent) is not Place.LOCAL:
        return None
    # By its last part alone, because a namespace package's spec would look up its parent.
    return PathFinder.find_spec(name.rpartition(".")[2], list(parent.submodule_search_locations))


def local_modules(names: Iterable[str], known: Iterable[str] = ()) -> list[ShippedModule]:
    """Those of the modules that are local, with their packages and the local ones they import."""
    found: dict[str, ShippedModule | None] = dict.fromkeys(known)
    waiting, specs = list(names), dict[str, ModuleSpec | None]()
    while waiting:
        name = waiting.pop()
        if not name or name in found:
            continue
        found[name] = None
        spec = _find_spec(name, specs)
        if spec is None or place_of_spec(spec) is not Place.LOCAL:
            continue
        found[name] = packed = _pack(name, spec)
        waiting += modules_used_by(packed)
    modules = {name: module for name, module in sorted(found.items()) if module}
    # A module enters `sys.modules` for good when its import ends, so after those that it uses.
    order = list(filter(modules.__contains__, list(sys.modules))) if len(modules) > 1 else []
    imported = [modules.pop(name) for name in order]
    return [*imported, *modules.values()]


def modules_used_by(module: ShippedModule, from_only: bool = False) -> list[str]:
    """Its package, and all that its source may import, or just that with `from`."""
    parent = module.name.rpartition(".")[0]
    imports = _analyse(module.source, module.path or module.name).imports
    imports = tuple(each for each in imports if each[2] or not from_only)
    names = [parent, *imported_names(imports, parent if module.folders is None else module.name)]
    code = compiled(module)
    return names if IMPORTING.isdisjoint(facts_of(code).names) else names + imported_by_name(code)


class _Source(NamedTuple):
    text: str
    code: CodeType
    imports: tuple[Import, ...]
    functions: dict[str, list[str]]  # fingerprints by qualified name, which several may share


@functools.lru_cache(maxsize=512)
def _analyse(text: str, path: str) -> _Source:
    try:
        code = compile(text, path, "exec", dont_inherit=True)
    except SyntaxError:  # importing it reports this
        return _Source(text, compile("", path, "exec"), (), {})
    functions: dict[str, list[str]] = {}
    for part in nested(code):
        functions.setdefault(part.co_qualname, []).append(fingerprint(part))
    return _Source(text, code, facts_of(code).imports, functions)


def _is_running(source: _Source, module: ModuleType) -> bool:
    members = list(vars(module).values())
    for cls in [m for m in members if isinstance(m, type) and m.__module__ == module.__name__]:
        members += vars(cls).values()
    return bool(source.functions) and all(
        fingerprint(member.__code__) in source.functions[member.__code__.co_qualname]
        for member in members
        if isinstance(member, FunctionType)
        and member.__code__.co_filename == module.__file__
        and member.__code__.co_qualname in source.functions
    )


_last_packed: dict[str, tuple[ModuleSpec, _Source]] = {}


def _running_source(name: str, spec: ModuleSpec, path: str) -> _Source:
    """The source that the notebook runs, which is not the file's between an edit and a reload."""
    module = sys.modules.get(name)
    last_spec, last = _last_packed.get(path, (None, None))
    if module and last and last_spec is spec and _is_running(last, module):
        return last
    try:
        with open(path, "rb") as file:
            source = _analyse(importlib.util.decode_source(file.read()), path)
    except OSError as error:
        raise UsageError(
            f"The job refers to the module {name}, and workers need its source, but {path} cannot "
            f"be read: {error.strerror}. Put the file back. If it has moved or is not needed, "
            "restart the kernel and import it from its new place, or not at all."
        ) from None
    if module and not _is_running(source, module):
        warnings.warn(
            f"{path} has changed since it was imported, and workers will run the new code. "
            f"Call importlib.reload({name}) to run it in the notebook too.",
            MapReduceWarning,
            stacklevel=1,
        )
    _last_packed[path] = spec, source
    return source


def _pack(name: str, spec: ModuleSpec) -> ShippedModule:
    if isinstance(spec.loader, ShippedLoader):
        return spec.loader.module._replace(state={})
    locations = spec.submodule_search_locations
    folders = None if locations is None else tuple(locations)
    if not spec.has_location or spec.origin is None:
        return ShippedModule(name, None, folders, "", {})
    text = _running_source(name, spec, spec.origin).text
    return ShippedModule(name, spec.origin, folders, text, {})


def compiled(module: ShippedModule) -> CodeType:
    return _analyse(module.source, module.path or module.name).code


def rebound_in(module: ShippedModule) -> frozenset[str]:
    """The variables that its functions assign."""
    return facts_of(compiled(module)).rebound


def imported_by_name(code: CodeType) -> list[str]:
    """What code that calls `import_module` may import: the modules that it names, or else any."""
    names = [text for text in texts_in(code) if all(map(str.isidentifier, text.split(".")))]
    local = [name for name in list(sys.modules) if place_of(name) is Place.LOCAL]
    return [name for name in names if _find_spec(name, {})] or local


def require_same_code(shipped: ShippedModule) -> None:
    """In the notebook a task can borrow a module's variables, but not its earlier code."""
    name, spec = shipped.name, sys.modules[shipped.name].__spec__
    if spec and place_of(name) is Place.LOCAL and _pack(name, spec).source != shipped.source:
        raise UsageError(
            f"The code of the module {name} has changed since this dataset was declared, and a "
            "task in the notebook's own process cannot run the earlier code. Declare it again."
        )
