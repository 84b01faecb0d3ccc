"""A tag's attributes, as a mapping that saves each change, also one inside a list or a dict."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import msgspec
from msgspec.structs import replace

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.storage.manifest import Manifest
from nbmapreduce.storage.tags.catalog import Catalog


class Attributes(MutableMapping[str, Any]):
    """Text keys, and values that JSON holds exactly."""

    def __init__(self, catalog: Callable[[], Catalog], tag: str) -> None:
        self._catalog, self._tag = catalog, tag

    def _now(self) -> dict[str, Any]:
        return self._catalog().get(self._tag).attrs

    def _change(self, edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        catalog = self._catalog()

        def apply(base: Manifest) -> Manifest:
            if not base.version:
                raise catalog.no_such_tag(self._tag)
            return replace(base, attrs=edit(base.attrs))

        catalog.change(self._tag, apply)

    def __getitem__(self, key: str) -> Any:
        stored = self._now()[key]

        def save() -> None:
            nonlocal stored
            edited = _storable(key, value)

            def put(attrs: dict[str, Any]) -> dict[str, Any]:
                if attrs.get(key) not in (stored, edited):
                    raise StoreError(
                        f"The attribute {key!r} of {self._tag!r} has changed since this value was "
                        f"read, so the edit was not saved. Read attrs[{key!r}] again first."
                    )
                return attrs | {key: edited}

            self._change(put)
            stored = edited

        value = _saving(stored, save)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, *others: Any, **more: Any) -> None:  # type: ignore[override,unused-ignore]
        """Several attributes, in one new version."""
        changes = {key: _storable(key, value) for key, value in dict(*others, **more).items()}
        self._change(lambda attrs: attrs | changes)

    def setdefault(self, key: str, default: Any = None) -> Any:
        super().setdefault(key, default)
        return self[key]

    def pop(self, key: str, *default: Any) -> Any:  # type: ignore[override,unused-ignore]
        value = self._now().pop(key, *default)
        self._change(lambda attrs: {name: kept for name, kept in attrs.items() if name != key})
        return value

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())

    def __repr__(self) -> str:
        return repr(self._now())


def _storable(key: object, value: object) -> Any:
    """A plain copy of the value, if JSON holds it exactly."""
    try:
        copy = msgspec.json.decode(msgspec.json.encode({key: value}))
        if repr(copy) == repr({key: value}):
            return copy[key]
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        pass
    raise UsageError(
        f"The attribute {brief(key)} = {brief(value)} cannot be stored. Names are "
        "text; values are text, numbers, booleans, None, or lists and dicts of them."
    )


def _saving(value: Any, save: Callable[[], None]) -> Any:
    """A copy whose lists and dicts call `save` after each edit."""
    if not isinstance(value, list | dict) or getattr(value, "save", None) is save:
        return value
    copy: Any = _SavingList(value) if isinstance(value, list) else _SavingDict(value)
    copy.save = save
    _adopt_members(copy)
    return copy


def _adopt_members(container: Any) -> None:
    plain = container.plain
    for place in range(len(container)) if plain is list else container:
        plain.__setitem__(container, place, _saving(container[place], container.save))


def _then_save(method: Callable[..., Any]) -> Callable[..., Any]:
    def edit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = self.copy()
        try:
            result = method(self, *args, **kwargs)
            self.save()
        except BaseException:
            self.plain.clear(self)
            self.plain.__init__(self, before)
            raise
        _adopt_members(self)
        return result

    return edit


def _saves_after(methods: str) -> Callable[[Any], Any]:
    def decorate(cls: Any) -> Any:
        for name in methods.split():
            setattr(cls, name, _then_save(getattr(cls.plain, name)))
        return cls

    return decorate


@_saves_after(
    "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort"
)
class _SavingList(list[Any]):
    plain = list

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)


@_saves_after("__setitem__ __delitem__ __ior__ clear pop popitem update")
class _SavingDict(dict[str, Any]):
    plain = dict

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)
