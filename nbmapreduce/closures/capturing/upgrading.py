"""Loading records whose classes were stored by another version of Python.

That version's bytecode could crash this one, so it is never run. The notebook's class of the same
name takes the stored class's token instead. A module is stored as source, which any version runs.
"""

import functools
import io
import pickle
import sys
import types
from collections.abc import Iterable
from typing import Any

from nbmapreduce.closures import classes, rebuild
from nbmapreduce.closures.capturing.capture import definitions
from nbmapreduce.closures.capturing.references import Inert
from nbmapreduce.closures.capturing.versions import opened
from nbmapreduce.closures.loading.closure import Definition
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling

# These name a class's fields. Some pickles fill fields by position, so their order counts too.
FIELD_LISTS = ("__match_args__", "__slots__")


def for_this_python(stored: Iterable[Blob]) -> tuple[tuple[Blob, ...], list[str]]:
    """Setup blobs to use in place of these, and why each class that is left out is."""
    modules, tokens, problems = [], [], []
    for blob in stored:
        match opened(blob):
            case ShippedModule():
                modules.append(blob)
            case Definition() as definition:
                if problem := _replace(definition):
                    problems.append(problem)
                else:
                    tokens.append(definition.token)
    return (*modules, *definitions(tokens)), list(dict.fromkeys(problems))


def _replace(definition: Definition) -> str | None:
    """Give the token to the notebook's class of that name, or say why not."""
    name = definition.token.rpartition(":")[0]
    earlier = pickling.classes.get(definition.token)
    if earlier and classes.tokens.get(earlier) != definition.token:
        del pickling.classes[definition.token]  # its cell may have been edited since
    cls = _notebook_class(name)
    if cls is None:
        return f"{name} is not defined here"
    stored = _FieldReader(io.BytesIO(definition.data)).load()
    for listing in FIELD_LISTS:
        then, now = getattr(stored, listing, ()), getattr(cls, listing, ())
        if then and then != now:
            return f"{name} had the fields {then}, and here has {now}"
    pickling.classes[definition.token] = cls
    return None


def _notebook_class(qualname: str) -> type | None:
    variables = vars(sys.modules["__main__"])
    outer, *inner = qualname.split(".")
    # After `Row = namedtuple("row", ...)`, the variable has another name than the class.
    for value in (variables.get(outer), *reversed(list(variables.values()))):
        if issubclass(type(value), type):
            found = functools.reduce(lambda owner, name: getattr(owner, name, None), inner, value)
            if isinstance(found, type) and found.__qualname__ == qualname:
                return found
    return None


class _FieldReader(pickle.Unpickler):
    """Reads a definition, with none of its code run, as a class that has only `FIELD_LISTS`."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {"empty_class": _empty_class, "set_attribute": _set_attribute}
        return stand_ins.get(name, Inert) if module == rebuild.__name__ else Inert


def _empty_class(token: str, name: str, body: dict[str, Any], *ancestry: type) -> type:
    bases = tuple(base for base in ancestry[1:] if base is not Inert)
    cls = types.new_class(name, bases or (Inert,))
    for attribute, value in body.items():
        _set_attribute(cls, attribute, value)
    return cls


def _set_attribute(cls: type, name: str, value: object) -> None:
    if name in FIELD_LISTS and cls is not Inert:
        setattr(cls, name, value)
