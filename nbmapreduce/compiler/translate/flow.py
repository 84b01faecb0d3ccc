"""Planning branches and loops: which variables must outlive them, and which turns can run at once.

A variable that a loop only adds to needs no value during the loop. Each addition is written to a
log instead, and if that leaves nothing for one turn to pass to the next, all can run together.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import structs

from nbmapreduce.compiler.python import calls_helper
from nbmapreduce.compiler.translate.by_key import split_by_key
from nbmapreduce.compiler.tree import (
    Action,
    Apply,
    Assign,
    Block,
    Break,
    Build,
    Change,
    Collect,
    Const,
    Continue,
    Count,
    Emit,
    Exit,
    Expression,
    Fold,
    For,
    If,
    Local,
    Log,
    Plan,
    Reject,
    Running,
    Statement,
    Value,
    While,
    children,
    walk,
)

Variables = frozenset[int]
NewVariable = Callable[[], Local]
_NONE: Variables = frozenset()
_FOLDS: dict[str, Action] = {"{} + {}": "+", "min({}, {})": "min", "max({}, {})": "max"}
_IN_PLACE = "len(", "bool(", "{}[{}", "popped(", "after_pop("
_RUNNING: dict[str, Action] = _FOLDS | {"{} - {}": "+"}


def plan(body: Block, new: NewVariable) -> None:
    """Fill in `If.joined` and each loop's `plan`."""
    planned = set()
    for block in [body, *(n.body for n in walk(body) if isinstance(n, Value | Collect))]:
        if id(block) not in planned:
            planned.add(id(block))
            _Liveness(new).before(block, _NONE)
    for node in walk(body):
        if isinstance(node, Value | Collect):
            kinds = set(map(type, walk(node)))
            is_fit = Count not in kinds and (For in kinds or While in kinds)
            node.inputs = tuple(_reads(node)) if is_fit else None
        elif isinstance(node, For | While) and _only_assigns(node):
            node.plan.inputs = tuple(_Liveness().before([node], frozenset(node.plan.results)))


def copies_containers(body: Block) -> bool:
    """Whether some planned loop needs a container as each turn has changed it, and as a whole."""
    loops = (node for node in walk(body) if isinstance(node, For | While))
    return any(_needs_whole(node, loop.plan.edited) for loop in loops for node in walk(loop.body))


def _needs_whole(node: object, edited: tuple[int, ...]) -> bool:
    match node:
        case Apply(operation, arguments) if not operation.startswith(_IN_PLACE):
            return any(isinstance(each, Local) and each.number in edited for each in arguments)
        case Change(Local(number), fold, _) if number in edited:
            return fold.action in ("extend", "add", "update")
    return False


def with_running_totals(loop: For) -> For | None:
    """The same loop with all its turns at once, if they pass on nothing but running totals.

    Each turn works out its own share of a total, and a `Running` then adds the earlier shares.
    """
    body = loop.body
    if loop.plan.leaves:
        return None
    for variable in _Liveness().before(body, _NONE) & _assigned(body):
        if (rewritten := _with_running(variable, body, before_loop(loop.target.number))) is None:
            return None
        body = rewritten
    if _Liveness().before(body, _NONE) & _assigned(body):
        return None
    inner = (node.plan for node in walk(body) if isinstance(node, For | While))
    if any(each.logs.keys() & loop.plan.carried for each in inner):
        return None
    return For(loop.target, loop.items, body, structs.replace(loop.plan, at_once=True))


def before_loop(variable: int) -> Local:
    """What holds a variable's value from before the loop. For the target, the number of the row."""
    return Local(-1 - variable)


def _with_running(variable: int, block: Block, owner: Local) -> Block | None:
    places = [at for at, statement in enumerate(block) if variable in _assigned([statement])]
    first, stop = places[0], places[-1] + 1
    if action := _running_action(variable, block[first:stop]):
        total, start = Local(variable), before_loop(variable)
        share = [Assign(total, Const(0) if action == "+" else start), *block[first:stop]]
        running = Assign(total, Running(action, total, start, owner))
        return [*block[:first], *share, running, *block[stop:]]
    branch = block[first]
    if stop > first + 1 or not isinstance(branch, If) or variable in _assigned(branch.otherwise):
        return None
    then = _with_running(variable, branch.then, owner)
    return then and [*block[:first], structs.replace(branch, then=then), *block[stop:]]


def _running_action(variable: int, block: Block) -> Action | None:
    """The one way in which the block updates the variable, if it does nothing else with it."""
    nodes, actions = list(walk(block)), []
    for node in nodes:
        if isinstance(node, Continue) or (
            isinstance(node, For | While) and variable in _assigned([node])
        ):
            return None
        match node:
            case Assign(Local(target), Apply(operation, [old, _])) if target == variable:
                is_old = old in (Local(variable), Apply("immutable({})", [Local(variable)]))
                actions.append(_RUNNING.get(operation) if is_old else None)
            case Assign(Local(target), _) if target == variable:
                return None
    mentions = sum(isinstance(node, Local) and node.number == variable for node in nodes)
    return actions[0] if len(set(actions)) == 1 and mentions == 2 * len(actions) else None


def _only_assigns(loop: For | While) -> bool:
    statements = [statement for block in _blocks([loop]) for statement in block]
    logs = {v for each in statements if isinstance(each, For | While) for v in each.plan.logs}
    return not any(
        isinstance(each, Emit | Exit | Count)
        or (isinstance(each, Log) and each.variable not in logs)
        for each in statements
    )


class _Liveness:
    """Goes backwards, with the variables whose present value may yet be read.

    Given a way to make variables, it also plans.
    """

    def __init__(
        self,
        plans: NewVariable | None = None,
        at_break: Variables = _NONE,
        at_continue: Variables = _NONE,
    ):
        self._plans, self._at_break, self._at_continue = plans, at_break, at_continue

    def before(self, block: Block, live: Variables) -> Variables:
        for position, statement in reversed(list(enumerate(block))):
            match statement:
                case Assign(target, Local()) if self._plans and target.number not in live:
                    del block[position]
                case Assign(target, value):
                    live = live - {target.number} | _reads(value)
                case If(test, then, otherwise):
                    if self._plans:
                        statement.joined = tuple(sorted(_assigned([statement]) & live))
                    live = _reads(test) | self.before(then, live) | self.before(otherwise, live)
                case For() | While():
                    live = self._loop(statement, live)
                case Break() | Continue():
                    live = self._at_break if isinstance(statement, Break) else self._at_continue
                case Exit() | Reject():
                    live = _NONE
                case Log(_, entry):
                    live |= _reads(entry)
                case _:
                    live |= _reads(statement)
        return live

    def _loop(self, loop: For | While, after: Variables) -> Variables:
        target = {loop.target.number} if isinstance(loop, For) else set()
        if not self._plans:  # a logged variable may fail, so it is wanted even if never read
            read = _Liveness().before(loop.body, _NONE) - target | set(loop.plan.logs)
        else:
            read = _Liveness().before(loop.body, _NONE) - target
            loop.plan = _plan(loop, read & _assigned(loop.body), after, self._plans)
            _Liveness(self._plans, after, after | read).before(loop.body, after | read)
        return after | read | (_reads(loop.items) if isinstance(loop, For) else _NONE)


def _plan(loop: For | While, passed_on: Variables, after: Variables, new: NewVariable) -> Plan:
    """`passed_on` are the variables that a turn may read from the one before."""
    mentions = Counter(node.number for node in walk(loop.body) if isinstance(node, Local))
    folds = {v: fold for v in passed_on if (fold := _fold_of(v, loop.body, mentions[v]))}
    leaves = _leaves(loop.body, Break) or _leaves(loop.body, Exit)
    in_order = leaves and any(map(_cannot_run_ahead, walk(loop.body)))
    may_run_ahead, by_key = isinstance(loop, For) and not in_order, None
    has_one_other = may_run_ahead and len(others := passed_on - folds.keys()) == 1
    if has_one_other and (fold := split_by_key(loop.body, Local(min(others)), new)):
        folds[by_key := min(others)] = fold
    at_once = may_run_ahead and len(folds) == len(passed_on)
    if not at_once:  # then a number is quicker carried along than logged
        folds = {v: fold for v, fold in folds.items() if fold.is_of_container}
    _write_logs(loop.body, folds)
    assigned = _assigned(loop.body)
    carried = assigned & (passed_on | after)
    return Plan(
        tuple(sorted(carried)),
        tuple(sorted(assigned & after)),
        folds,
        at_once,
        leaves,
        edited=tuple(sorted(carried & _assigned_by(_is_edit, loop.body))),
        grown=tuple(sorted(carried & _assigned_by(_is_sum, loop.body))),
        by_key=by_key,
        unread=() if by_key is None or by_key in after else (by_key,),
    )


def _assigned_by(test: Callable[[Expression], bool], body: Block) -> Variables:
    edits = (each for block in _blocks(body) for each in block if isinstance(each, Assign))
    return frozenset(each.target.number for each in edits if test(each.value))


def _is_sum(node: Expression) -> bool:
    return isinstance(node, Apply) and node.operation == "{} + {}"


def _is_edit(node: Expression) -> bool:
    is_pop = isinstance(node, Apply) and node.operation.startswith("after_pop(")
    return is_pop or isinstance(node, Change)


def _cannot_run_ahead(node: object) -> bool:
    """In a turn that Python would not take, a count would show and a helper might not return."""
    return isinstance(node, Count) or (isinstance(node, Apply) and calls_helper(node.operation))


def _update(statement: Statement) -> tuple[Fold, Expression] | None:
    """Of `x = x + entry` and its kind."""
    match statement:
        case Assign(Local(target), Change(Local(old), fold, entry)) if target == old:
            return fold, entry
        case Assign(Local(target), Apply(operation, [Local(old), entry])) if target == old:
            return (Fold(_FOLDS[operation]), entry) if operation in _FOLDS else None
        case Assign(Local(target), Apply("{} + {}", [Apply("immutable({})", [Local(old)]), entry])):
            return (Fold("+="), entry) if target == old else None
    return None


def _fold_of(variable: int, body: Block, mentions: int) -> Fold | None:
    """The one way in which the variable is updated, if nothing else is done with it."""
    updates = [
        _update(statement)
        for block in _blocks(body)
        for statement in block
        if isinstance(statement, Assign) and statement.target.number == variable
    ]
    folds = {update[0] for update in updates if update}
    if None in updates or mentions != 2 * len(updates):
        return None
    if folds == {Fold("append"), Fold("extend")}:
        return Fold("extend")
    return folds.pop() if len(folds) == 1 else None


def _write_logs(body: Block, folds: dict[int, Fold]) -> None:
    for block in _blocks(body):
        for position, statement in enumerate(block):
            if isinstance(statement, Assign) and statement.target.number in folds:
                update = _update(statement)
                assert update is not None
                fold, entry = update
                is_one_of_many = fold != folds[statement.target.number]
                entry = Build(list, [entry]) if is_one_of_many else entry
                block[position] = Log(statement.target.number, entry)


def _blocks(block: Block) -> Iterator[Block]:
    """It, and those of its branches and loops."""
    yield block
    for statement in block:
        if isinstance(statement, If):
            yield from _blocks(statement.then)
            yield from _blocks(statement.otherwise)
        elif isinstance(statement, For | While):
            yield from _blocks(statement.body)


def _assigned(block: Block) -> Variables:
    statements = [statement for inner in _blocks(block) for statement in inner]
    return frozenset(each.target.number for each in statements if isinstance(each, Assign))


def _leaves(block: Block, jump: type) -> bool:
    """Whether it has a jump of that kind, other than the `break` of an inner loop."""
    return any(
        isinstance(each, jump)
        or (isinstance(each, If) and _leaves(each.then + each.otherwise, jump))
        or (isinstance(each, For | While) and jump is Exit and _leaves(each.body, jump))
        for each in block
    )


def _reads(node: object) -> Variables:
    if isinstance(node, Local):
        return frozenset([node.number])
    if isinstance(node, Value | Collect):
        return _Liveness().before(node.body, _NONE)
    return _NONE.union(*map(_reads, children(node)))
