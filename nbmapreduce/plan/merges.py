"""What a function of a total and a value does, as plain data that a whole group can be folded by.

Every form is associative, so it says what becomes of any number of values.
"""

from typing import Any, Literal

from msgspec import Struct

Action = Literal["add", "or", "and", "min", "max", "update", "extend", "first", "last"]
Key = int | str
Path = tuple[Any, ...]  # the keys that lead to a part of a value
Types = tuple[type, ...] | None  # the only types on which the function does this; None for any


class Whole(Struct, frozen=True):
    """Python's `+`, `|`, `&`, `min`, `max`, `update` or `extend`, or keeping one of the two."""

    action: Action
    types: Types = None


class Fields(Struct, frozen=True):
    """Each field of a tuple, list or dict has a merge of its own."""

    merges: "dict[Key, Merge]"
    types: Types
    complete: bool  # False where there may be other fields, which keep their first value


class Entries(Struct, frozen=True):
    """The values that two dicts hold under the same key are merged."""

    merge: "Merge"
    types: Types
    # What a new key starts from: its first value, what the dict's own type says, or a `Constant`.
    default: "Literal['value', 'own'] | Constant"


class Items(Struct, frozen=True):
    """The items that two tuples or lists of one length have at the same position are merged."""

    merge: "Merge"
    types: Types


class Sorted(Struct, frozen=True):
    """Two lists are joined and sorted, and the first `count` items stay."""

    count: int | None = None
    reverse: bool = False
    key: Path = ()  # the part of an item that it is sorted by
    types: Types = (list,)


Merge = Whole | Fields | Entries | Items | Sorted


class Part(Struct, frozen=True):
    path: Path


class Constant(Struct, frozen=True):
    value: Any


class Display(Struct, frozen=True):
    """A tuple, list, set or dict that is written out, with items by position or by name."""

    kind: type
    items: dict[Key, Any]


class Entry(Struct, frozen=True):
    """A dict of one entry."""

    key: "Operand"
    value: "Operand"


Operand = Part | Constant | Display | Entry  # made from the value alone
Shape = frozenset[tuple[Path, int | None]]  # parts that are read, with the length if it is unpacked


class KnownMerge(Struct, frozen=True):
    """`function(total, value)` is `merge` of the total and `operand`."""

    merge: Merge
    operand: Operand = Part(())
    total_shape: Shape = frozenset()
    value_shape: Shape = frozenset()


def merges_within(merge: Merge) -> list[Merge]:
    inner = merge.merges.values() if isinstance(merge, Fields) else []
    inner = [merge.merge] if isinstance(merge, Entries | Items) else inner
    return [merge, *(each for part in inner for each in merges_within(part))]
