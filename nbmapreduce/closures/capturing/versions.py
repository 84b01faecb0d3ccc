"""Which version of each class and local module a step runs with.

A process has one object for each, so a stage has one version. Every step takes them as they are
at its declaration, and the planner ends a stage where two steps disagree.
"""

import weakref
from collections.abc import Iterable, Sequence

from nbmapreduce.closures.capturing.capture import definitions
from nbmapreduce.closures.loading.closure import MODULE_TOKEN, Definition, open_setup
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.core.seams.stages import Blob


def opened(blob: Blob) -> ShippedModule | Definition | None:
    return open_setup(blob.data)


_names: weakref.WeakKeyDictionary[Blob, str] = weakref.WeakKeyDictionary()


def name_of(blob: Blob) -> str:
    """Its class's or module's token, or a large value's id."""
    if (name := _names.get(blob)) is None:
        match opened(blob):
            case Definition(token=token):
                name = token
            case ShippedModule() as module:
                name = MODULE_TOKEN + module.name
            case _:
                name = blob.id
        _names[blob] = name
    return name


def names_of(setup: Iterable[Blob]) -> dict[str, Blob]:
    """The blob that holds for each class and module."""
    return {name: blob for blob in setup if (name := name_of(blob)) != blob.id}


def renewed(inherited: Iterable[Blob], captured: Iterable[Blob]) -> tuple[Blob, ...]:
    """A new step's setup: what it has just `captured`, and its inputs' as that is now.

    A step may call its records' methods without naming their class.
    """
    inherited, captured = tuple(inherited), tuple(captured)
    others = names_of(inherited).keys() - names_of(captured).keys()
    known = {blob: blob for blob in inherited}  # so that a long chain keeps one copy
    return tuple(known.get(blob, blob) for blob in merged(definitions(others), captured))


def clash(earlier: Sequence[Blob], later: Sequence[Blob]) -> bool:
    """Whether they have different versions of some class or module."""
    old = names_of(set(earlier).difference(later))
    return bool(old) and not old.keys().isdisjoint(names_of(later))


def merged(earlier: Sequence[Blob], later: Sequence[Blob]) -> tuple[Blob, ...]:
    """Both, without the versions that `later` replaces."""
    replaced = names_of(later)
    rest = [blob for blob in earlier if name_of(blob) not in replaced]
    # Large values alone are those of replaced versions.
    return tuple(dict.fromkeys([*(rest if names_of(rest) else ()), *later]))
