"""Some of the master's columns hold one of a few words. A rule that asks for another is a slip."""

from collections.abc import Iterator, Mapping, Sequence

from nbmapreduce.core.brief import brief
from nbmapreduce.rules.relations import Relation
from nbmapreduce.rules.syntax import Constant, Rule, RuleError, Term, Variable

Words = tuple[str, ...]
Column = tuple[str, str]  # a relation's name, and a column's

WORDS: dict[Column, Words] = {
    ("job", "state"): ("running", "succeeded", "failed", "cancelled"),
    ("task", "state"): ("idle", "ready", "in_progress", "completed", "failed"),
    ("task_attempt", "state"): ("queued", "running", "accepted", "failed", "stopped", "lost"),
    ("task_attempt", "reason"): ("first", "retry", "backup", "recompute"),
    ("task_attempt", "locality"): ("node", "rack", "remote"),
    ("task_tracker", "state"): ("alive", "silent", "dead"),
}


def check_words(rules: Sequence[Rule], relations: Mapping[str, Relation]) -> None:
    """`rules` have a term for each column. Raises `RuleError`."""
    sources = _sources(rules, relations)
    for rule in rules:
        variables = _variables(rule, sources)
        tests = [
            (sources.get((atom.relation, number)), term)
            for atom in rule.atoms + rule.negations
            for number, term in enumerate(atom.terms)
        ]
        for each in rule.comparisons:
            if each.operator in ("==", "!="):
                tests += [(variables.get(each.left), each.right)]
                tests += [(variables.get(each.right), each.left)]
        for column, term in tests:
            if column and isinstance(term, Constant) and term.value not in (None, *WORDS[column]):
                raise RuleError(
                    term.at,
                    f"The {column[1]} of a {column[0]} is never {brief(term.value)}. "
                    f"It is one of: {', '.join(WORDS[column])}.",
                )


Sources = dict[tuple[str, int], Column]


def _sources(rules: Sequence[Rule], relations: Mapping[str, Relation]) -> Sources:
    """For each column that only ever holds such words, the master's column that they come from."""
    sources = {
        (name, number): (name, column)
        for name, relation in relations.items()
        for number, column in enumerate(relation.columns)
        if (name, column) in WORDS
    }
    while found := dict(_passed_on(rules, sources)):
        sources |= found
    return sources


def _passed_on(rules: Sequence[Rule], sources: Sources) -> Iterator[tuple[tuple[str, int], Column]]:
    given: dict[tuple[str, int], set[Column | None]] = {}
    for rule in rules:
        variables = _variables(rule, sources)
        for number, term in enumerate(rule.head.terms):
            given.setdefault((rule.head.relation, number), set()).add(variables.get(term))
    for place, (column, *others) in given.items():
        if column and not others and place not in sources:
            yield place, column


def _variables(rule: Rule, sources: Sources) -> dict[Term, Column]:
    return {
        term: sources[atom.relation, number]
        for atom in rule.atoms
        for number, term in enumerate(atom.terms)
        if isinstance(term, Variable) and (atom.relation, number) in sources
    }
