"""Whether a step's output would, in Python, hold the same object twice.

Vectors hold values and no identities, so the kernels would give copies. A later function can tell,
by changing a list or dict in place or by comparing containers that hold a NaN. Such a batch is left
to the function itself.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from nbmapreduce.compiler import python, tree
from nbmapreduce.compiler.builder import LOOKUPS
from nbmapreduce.compiler.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.unopened import Objects, Stored, has_nan
from nbmapreduce.compiler.vectors import Constant, Failed, Numbers, Taken, Vector
from nbmapreduce.records import codec

# Each makes a new container, which has at most items in common with its arguments.
_COPIES = (
    "{}[{}:",
    "{} + {}",
    "list(",
    "sorted",
    "set(",
    "dict(",
    "updated(",
    "collections.Counter(",
)

# The loops (None) and the branches (True or False) that lead somewhere, by their statement's id.
Way = dict[int, bool | None]


def has_identity(vector: Vector, changing: bool) -> bool:
    """Whether copies of some value could be told from it. `changing`: also by a change in place."""
    match vector:
        case Taken():
            return has_identity(vector.base, changing)
        case Mixed():
            return any(has_identity(part, changing) for part in vector.parts)
        case Records():
            mutable = changing and vector.kind is not tuple
            return mutable or any(has_identity(field, changing) for field in vector.fields)
        case Instances():  # a step that only reads may still call a method that changes one
            mutable = not issubclass(vector.maker, tuple)
            return mutable or any(has_identity(field, changing) for field in vector.fields.values())
        case Lists():
            return changing or has_identity(vector.items, changing)
        case Numbers() | Stored():
            return vector.kind not in (int, bool) and _in_array(vector.arrow(), changing)
        case Constant():
            return _in_objects([vector.value], vector.kinds, changing or vector.kind is tuple)
        case Objects():
            return not vector.is_encoded and _in_objects(vector.values, vector.kinds, changing)
    return changing and not vector.kinds <= python.IMMUTABLE


def _in_array(array: pa.Array, changing: bool) -> bool:
    kind = array.type
    if kind in (pa.float32(), pa.float64()):
        return has_nan(array)
    if not pa.types.is_nested(kind):
        return False
    if codec.is_pickled(kind) or pa.types.is_union(kind) or (changing and not codec.is_tuple(kind)):
        return True
    parts = array.flatten() if pa.types.is_struct(kind) else [array.values]
    return any(_in_array(part, changing) for part in parts)


def _in_objects(values: list[Any], kinds: frozenset[type], changing: bool) -> bool:
    if float in kinds and any(type(value) is float and value != value for value in values):
        return True
    if not changing or not (containers := kinds - python.IMMUTABLE - {Failed}):
        return False
    if not containers <= {tuple, frozenset}:
        return True
    return _in_items([value for value in values if type(value) in containers], changing)


def _in_items(containers: list[Any], changing: bool) -> bool:
    items = list(chain.from_iterable(containers))
    return _in_objects(items, frozenset(map(type, items)), changing)


@dataclasses.dataclass
class _Use:
    """A variable, or the part of it that these keys lead to, on its way into the output."""

    keys: tuple[Hashable, ...]
    way: Way

    def meets(self, other: "_Use") -> bool:
        # A named tuple's field has both a name and a number.
        pairs = zip(self.keys, other.keys, strict=False)
        overlap = all(a == b or type(a) is not type(b) for a, b in pairs)
        return overlap and all(other.way.get(at, side) == side for at, side in self.way.items())


class Sharing:
    """Sees the values of one run of a block, and then traces its output back to their sources."""

    def __init__(self, body: tree.Block, changing: bool) -> None:
        self._body, self._changing = body, changing
        self._seen: dict[Hashable, list[Vector]] = defaultdict(list)  # only those with identity
        self._sources: dict[int, list[tuple[tree.Expression, Way]]] = defaultdict(list)
        self._loops: dict[int, set[int]] = defaultdict(set)  # those around a variable's assignment
        self._uses: dict[int, list[_Use]] = defaultdict(list)

    def see(self, node: tree.Expression, vector: Vector) -> None:
        if not isinstance(node, tree.Const) and has_identity(vector, self._changing):
            self._seen[_name(node)].append(vector)

    def found(self) -> bool:
        return self._in_block(self._body, {})

    def _in_block(self, body: tree.Block, way: Way) -> bool:
        return any(self._shares(value, at) for value, at in list(self._emitted(body, way)))

    def _emitted(self, body: tree.Block, way: Way) -> Iterator[tuple[tree.Expression, Way]]:
        for statement in body:
            match statement:
                case tree.Emit(value):
                    yield value, way
                case tree.Assign(target, value):
                    self._sources[target.number].append((value, way))
                    self._loops[target.number] = _loops(way)
                case tree.For(target, items, inner):
                    inside = way | {id(statement): None}
                    self._sources[target.number].append((items, way))
                    self._loops[target.number] = _loops(inside)
                    yield from self._emitted(inner, inside)
                case tree.If(_, then, otherwise):
                    for side, branch in (True, then), (False, otherwise):
                        yield from self._emitted(branch, way | {id(statement): side})
                    if then[-1:] == [tree.Exit()]:
                        way = way | {id(statement): False}

    def _shares(self, node: tree.Expression, way: Way, keys: tuple[Hashable, ...] = ()) -> bool:
        if isinstance(node, tree.Const):  # every record gets this very object
            return has_identity(Constant(node.value, 1), self._changing)
        if _name(node) not in self._seen:
            return False
        match node:
            case tree.Local(number):
                return self._reuses(number, _Use(keys, way))
            case tree.Value(body) | tree.Collect(body):
                return self._in_block(body, way)
            case tree.Apply(operation, [whole, tree.Const(key), *defaults]) if operation in (
                *LOOKUPS,
                "field({}, {})",
            ) and self._selects(whole, key):
                return self._shares(whole, way, (key, *keys)) or self._any(defaults, way)
            case tree.Apply(operation, arguments):
                copied = operation.startswith(_COPIES) and all(map(self._is_flat, self._of(node)))
                return not copied and self._any(arguments, way)
            case tree.Build(_, items):
                return self._any(items, way)
        return False

    def _any(self, nodes: list[tree.Expression], way: Way) -> bool:
        return any(self._shares(node, way) for node in nodes)

    def _reuses(self, number: int, use: _Use) -> bool:
        earlier = self._uses[number]
        if _loops(use.way) - self._loops[number] or any(map(use.meets, earlier)):
            return True
        earlier.append(use)
        return len(earlier) == 1 and any(self._shares(*source) for source in self._sources[number])

    def _of(self, node: tree.Expression) -> list[Vector]:
        return [vector.resolve() for vector in self._seen.get(_name(node), ())]

    def _selects(self, whole: tree.Expression, key: Any) -> bool:
        """Whether another key gives another object. Inside a pickle, two may give the same."""
        plain = type(key) is str or (type(key) is int and key >= 0)
        return plain and not any(isinstance(vector, Stored) for vector in self._of(whole))

    def _is_flat(self, containers: Vector) -> bool:
        match containers.resolve():
            case Mixed(parts=parts):
                return all(map(self._is_flat, parts))
            case Records(fields=fields):
                return not any(has_identity(field, self._changing) for field in fields)
            case Lists(items=items):
                return not has_identity(items, self._changing)
            case Objects(values=values) if containers.kinds <= {list, set}:
                return not _in_items(values, self._changing)
        return not has_identity(containers, self._changing)


def _name(node: tree.Expression) -> Hashable:
    return ("variable", node.number) if isinstance(node, tree.Local) else id(node)


def _loops(way: Way) -> set[int]:
    return {statement for statement, side in way.items() if side is None}
