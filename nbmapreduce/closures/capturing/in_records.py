"""Pickling the classes and functions that a record holds. `closures/records.py` loads them."""

import weakref
from typing import Any

from nbmapreduce.closures import classes
from nbmapreduce.closures.loading.closure import MODULE_TOKEN
from nbmapreduce.closures.modules.places import Place, home_of, place_of
from nbmapreduce.closures.records import embedded, embedded_class
from nbmapreduce.records import pickling

# Each one's pickle, and the tokens that it needs.
_embedded_classes: weakref.WeakKeyDictionary[type, tuple[bytes, set[str]]]
_embedded_classes = weakref.WeakKeyDictionary()


def note_module(name: str, tokens: set[str]) -> None:
    if place_of(name) is Place.LOCAL:
        tokens.add(MODULE_TOKEN + name)


def reduce_named(named: Any, tokens: set[str]) -> Any:
    """A notebook class becomes its token. What no definition covers goes into the record."""
    if home := home_of(named):
        note_module(home, tokens)
        return NotImplemented
    if not isinstance(named, type):
        return embedded, (_embed(named, tokens),)
    if not classes.travels_by_value(named):
        return NotImplemented
    token = classes.token_of(named)
    if named not in classes.made_in_task:
        tokens.add(token)
        return pickling.class_of, (token,)
    if named not in _embedded_classes:
        needed: set[str] = set()
        _embedded_classes[named] = _embed(named, needed), needed
    data, needed = _embedded_classes[named]
    tokens |= needed
    return embedded_class, (token, data)


def _embed(named: object, tokens: set[str]) -> bytes:
    from nbmapreduce.closures.capturing.pickler import dump
    from nbmapreduce.closures.capturing.writer import PickleOptions

    pickled = dump(named, PickleOptions("a function or class in a record", {}, in_record=True))
    tokens.update(pickled.classes)
    tokens.update(MODULE_TOKEN + n for n in pickled.modules if place_of(n) is not Place.INSTALLED)
    return pickled.data
