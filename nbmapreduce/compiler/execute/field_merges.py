"""Finding that a merge of tuples, dicts or instances treats each field on its own.

The translated merge runs once on symbols for the fields of its two arguments, and again for each
way in which it could find two of them ordered. So it may go through any methods and helpers.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.execute.evaluate import evaluate
from nbmapreduce.compiler.ops.numbers import COMPARISONS
from nbmapreduce.compiler.tree import Block, Unsupported
from nbmapreduce.compiler.vectors.documents import JsonFields
from nbmapreduce.compiler.vectors.nested import Instances, Records
from nbmapreduce.compiler.vectors.vector import SCALARS, Constant, Indexes, Vector
from nbmapreduce.plan.merges import Action, Fields, Key, KnownMerge, Merge, Whole

MOST_COMPARED = 3  # fields, each of which triples the number of runs

Orders = dict[int, int]  # for some fields, the sign of the first argument's less the second's
_ACTIONS: dict[str, Action] = {"{} + {}": "add", "{} | {}": "or", "{} & {}": "and"}
_TESTS = {f"{{}} {symbol} {{}}": test for symbol, test in COMPARISONS.items()}
_TESTS |= {"min({}, {})": COMPARISONS[">"], "max({}, {})": COMPARISONS["<"]}  # whether the second


class _Symbol(Vector):
    """A field of the "first" or the "last" argument, or what an action makes of the two."""

    size, stays_apart = 1, True

    def __init__(self, field: int, action: Action, holds: type) -> None:
        self.field, self.action, self.holds = field, action, holds

    def take(self, rows: Indexes) -> Vector:
        if len(rows) > 1:
            raise Unsupported("reads a field in a loop")
        return self if len(rows) else Constant(None, 0)

    def objects(self) -> list[Any]:
        raise Unsupported("needs the value of a field")


class _Compares(Exception):
    def __init__(self, field: int) -> None:
        self.field = field


@dataclasses.dataclass
class _OnSymbols(Dispatcher):
    orders: Orders = dataclasses.field(default_factory=dict)
    made: set[tuple[int, Action]] = dataclasses.field(default_factory=set)

    def apply(self, operation: str, arguments: Sequence[Vector]) -> Vector:
        match arguments:
            case [_Symbol() as a] if operation == "immutable({})" and a.holds in SCALARS:
                return a
            case [_Symbol() as a, _Symbol() as b] if a.field == b.field:
                if {a.action, b.action} == {"first", "last"}:
                    return self._of_both(operation, a, b)
        only_holds = operation.startswith(("with_field(", "{}.get("))
        if any(
            isinstance(argument, _Symbol) for argument in arguments[: 2 if only_holds else None]
        ):
            raise Unsupported("does something else with a field")
        return super().apply(operation, arguments)

    def _of_both(self, operation: str, a: _Symbol, b: _Symbol) -> Vector:
        commutes = operation == "{} + {}" and a.holds in (int, float)
        if operation in _ACTIONS and (a.action == "first" or commutes):
            self.made.add((a.field, _ACTIONS[operation]))
            return _Symbol(a.field, _ACTIONS[operation], a.holds)
        if operation not in _TESTS or a.holds not in SCALARS:
            raise Unsupported("does something else with a field")
        if a.field not in self.orders:
            raise _Compares(a.field)
        holds = _TESTS[operation](self.orders[a.field] * (1 if a.action == "first" else -1), 0)
        return Constant(holds, 1) if operation[0] == "{" else b if holds else a


def field_merge(body: Block, values: Vector) -> KnownMerge | None:
    """For values of this form, without NaN. An instance's merge is that of its tuple of fields."""
    if not isinstance(values := values.resolve(), Records | Instances):
        return None
    fields = values.fields.values() if isinstance(values, Instances) else values.fields
    kinds = [field.resolve().kinds for field in fields]
    if any(len(each) != 1 for each in kinds):
        return None
    holds = [min(each, key=id) for each in kinds]
    try:
        outcomes = _outcomes(body, values, holds, {})
    except Unsupported:
        return None
    keys: Sequence[Key] = getattr(values, "keys", None) or range(len(holds))
    merges: dict[Key, Merge] = {}
    for field, key in enumerate(keys):
        cases = {(orders.get(field), actions[field]) for orders, actions in outcomes}
        if (action := _action(cases, holds[field])) is None:
            return None
        merges[key] = Whole(action)
    return KnownMerge(Fields(merges, None, complete=True))


def _outcomes(
    body: Block, values: Records | Instances, holds: list[type], orders: Orders
) -> list[tuple[Orders, list[Action]]]:
    def argument(side: Action) -> Vector:
        symbols = [_Symbol(field, side, kind) for field, kind in enumerate(holds)]
        if isinstance(values, Instances):
            return Instances(values.maker, dict(zip(values.fields, symbols, strict=True)), 1)
        return Records(symbols, values.keys, 1)

    pair = Records([argument("first"), argument("last")], None, 1)
    dispatcher = _OnSymbols(JsonFields(), gain=1 << 60, orders=orders)
    try:
        result = evaluate(body, pair, "", dispatcher)
    except _Compares as found:
        if len(orders) == MOST_COMPARED:
            raise Unsupported("compares many fields") from None
        further = (orders | {found.field: sign} for sign in (-1, 0, 1))
        return [each for more in further for each in _outcomes(body, values, holds, more)]
    output = result.output.resolve()
    if len(result.rejected) or output.size != 1 or _form(output) != _form(values):
        raise Unsupported("gives a value of another form")
    assert isinstance(output, Records | Instances)
    fields = output.fields.values() if isinstance(output, Instances) else output.fields
    resolved = [field.resolve() for field in fields]
    actions = [f.action for at, f in enumerate(resolved) if type(f) is _Symbol and f.field == at]
    if len(actions) != len(holds):
        raise Unsupported("mixes its fields")
    if not dispatcher.made <= set(enumerate(actions)):  # so nothing would find that it raises
        raise Unsupported("drops a result")
    return [(orders, actions)]


def _form(vector: Vector) -> object:
    if isinstance(vector, Instances):
        return vector.maker, *vector.fields
    return (len(vector.fields), vector.keys) if isinstance(vector, Records) else None


def _action(cases: set[tuple[int | None, Action]], holds: type) -> Action | None:
    """Each case is how a field was ordered, if that was asked, and what then became of it."""
    if {order for order, _ in cases} == {None}:
        return cases.pop()[1] if len(cases) == 1 else None
    if holds is not float:  # equal values cannot be told apart, as 0.0 and -0.0 can
        cases = {(0, "first") if case == (0, "last") else case for case in cases}
    if cases == {(-1, "first"), (0, "first"), (1, "last")}:
        return "min"
    return "max" if cases == {(-1, "last"), (0, "first"), (1, "first")} else None
