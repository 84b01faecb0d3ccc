"""A scheduling policy: rules that read a snapshot of the master and propose attempts."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from nbmapreduce.core.brief import brief
from nbmapreduce.rules.engine import Engine
from nbmapreduce.rules.functions import order
from nbmapreduce.rules.limits import POLICY_LIMITS
from nbmapreduce.rules.parser import parse
from nbmapreduce.rules.program import check
from nbmapreduce.rules.relations import CLOCK, Schema, resolve
from nbmapreduce.rules.syntax import Row, RuleError, Syntax
from nbmapreduce.rules.vocabulary import check_words

KINDS = ("place", "backup")  # in the order in which they get the free slots


class Proposal(NamedTuple):
    kind: str
    stage: str
    task: int
    tracker: str


def policy_text(name: str) -> str:
    """The rules of "late" or "hadoop"."""
    return (resources.files(__package__) / f"{name}.olg").read_text(encoding="utf-8")


class Policy:
    """It keeps nothing between evaluations, so it can be stopped or replaced at any moment."""

    def __init__(self, text: str, schema: Schema) -> None:
        syntax = parse(text)
        _check_reads_only(syntax, schema)
        self.program = check(syntax, schema)
        relations, rules = resolve(syntax, schema)
        check_words(rules, relations)
        self.kinds = [kind for kind in KINDS if kind in self.program.relations]
        if not self.kinds and self.program.relations:
            raise RuleError(
                next(iter(self.program.relations.values())).at,
                "A policy derives backup(Stage, Task, Tracker), place(Stage, Task, Tracker) "
                "or both, and this one has neither.",
            )
        for kind in self.kinds:
            if len(self.program.relations[kind].columns) not in (3, 4):
                raise RuleError(
                    self.program.relations[kind].at,
                    f"Write {kind}(Stage, Task, Tracker), or add a fourth column for priority.",
                )
        if self.program.is_timed:
            deferred = self.program.deferred
            raise RuleError(
                deferred[0].rule.head.at if deferred else self.program.relations[CLOCK].at,
                "A policy runs afresh each time, so it has no next, delete, timestep or messages.",
            )

    def propose(self, snapshot: Mapping[str, Sequence[Row]]) -> list[Proposal]:
        """The proposals, highest priority first. Raises `RuleError`."""
        engine = Engine(self.program, snapshot, POLICY_LIMITS)
        try:
            rows = engine.step().rows
        finally:
            engine.close()
        proposals = []
        for kind in self.kinds:
            for row in sorted(rows[kind], key=lambda r: list(map(order, r[3:])), reverse=True):
                stage, task, tracker = row[:3]
                if not (isinstance(stage, str) and type(task) is int and isinstance(tracker, str)):
                    raise self.wrong(kind, row, "is not a stage's id, a task's number and a name")
                proposals.append(Proposal(kind, stage, task, tracker))
        return proposals

    def wrong(self, kind: str, row: Row, problem: str) -> RuleError:
        return self.blame(kind, f"{kind}{brief(row)} {problem}.")

    def blame(self, kind: str, problem: str) -> RuleError:
        """An error that points to the first rule for `kind`."""
        return RuleError(self.program.relations[kind].at, problem)


def _check_reads_only(syntax: Syntax, schema: Schema) -> None:
    heads = [(rule.head.relation, rule.head.at) for rule in syntax.rules]
    for name, at in heads + [(d.relation, d.at) for d in syntax.declarations]:
        if name in schema:
            raise RuleError(
                at,
                f"A policy can read the master's {name} but not change it. To start an attempt, "
                "derive backup or place; for a relation of your own, choose another name.",
            )
