"""What each relation is: its columns, lifetime, key and location. Arity is checked here."""

import dataclasses
import difflib
import itertools
from collections.abc import Mapping, Sequence

from nbmapreduce.rules.limits import MAX_RULES
from nbmapreduce.rules.syntax import (
    Aggregate,
    Atom,
    Constant,
    Position,
    Rule,
    RuleError,
    Show,
    Syntax,
    Term,
    Variable,
)

Schema = Mapping[str, Sequence[str]]  # the columns of the relations that come from outside

CLOCK = "timestep"


@dataclasses.dataclass
class Relation:
    name: str
    columns: tuple[str, ...]
    kind: str  # "table" lasts, "event" and "view" are emptied at each timestep, "input" is given
    at: Position
    key: tuple[int, ...] | None = None
    location: int | None = None
    aggregates: tuple[tuple[int, str], ...] = ()

    @property
    def best(self) -> tuple[int, str] | None:
        """The column, and "min" or "max", that decides between two rows with one key."""
        if len(self.aggregates) == 1 and self.aggregates[0][1] in ("min", "max"):
            return self.aggregates[0]
        return None


def numbered_columns(count: int) -> tuple[str, ...]:
    return tuple(f"c{number}" for number in range(1, count + 1))


def resolve(syntax: Syntax, inputs: Schema) -> tuple[dict[str, Relation], list[Rule]]:
    """The relations, and the rules with one term for each column of each atom.

    A relation that the program defines hides an input of that name.
    """
    relations = _gather(syntax, {**inputs, CLOCK: ("number",)})
    rules = []
    for rule in syntax.rules:
        head = _positional(rule.head, relations)
        if rule.head.fields and len(rule.head.fields) < len(head.terms):
            raise RuleError(
                head.at, f"A head gives every column: {_shape(relations[head.relation])}."
            )
        atoms = tuple(_positional(atom, relations) for atom in rule.atoms)
        negations = tuple(_positional(atom, relations) for atom in rule.negations)
        rules.append(dataclasses.replace(rule, head=head, atoms=atoms, negations=negations))
        _note_aggregates(rules[-1], relations[head.relation])
    _check_groups_are_apart(rules, relations)
    return relations, rules


def _gather(syntax: Syntax, inputs: Schema) -> dict[str, Relation]:
    relations: dict[str, Relation] = {}

    def add(relation: Relation) -> None:
        name = relation.name
        if name.lower() in map(str.lower, relations):  # as SQL compares names
            raise RuleError(relation.at, f"There is already a relation called {name}.")
        if name.lower().startswith("sqlite_") or (name == CLOCK and relation.kind != "input"):
            raise RuleError(relation.at, f"The name {name} is reserved.")
        if len(relations) == MAX_RULES:
            raise RuleError(relation.at, f"A program has at most {MAX_RULES} relations.")
        relations[name] = relation

    for d in syntax.declarations:
        add(Relation(d.relation, d.columns, d.kind, d.at, d.key, d.location))
    for head in (rule.head for rule in syntax.rules):
        if head.relation not in relations:
            add(Relation(head.relation, head.fields or _columns_of(head), "view", head.at))
    for use in syntax.read():
        if use.relation in relations:
            continue
        if use.relation not in inputs:
            close = difflib.get_close_matches(use.relation[:100], [*relations, *inputs], n=1)
            advice = f"Did you mean {close[0]}?" if close else _how_to_define(use)
            raise RuleError(use.at, f"Nothing defines the relation {use.relation}. {advice}")
        add(Relation(use.relation, tuple(inputs[use.relation]), "input", use.at))
    return relations


def _how_to_define(use: Atom | Show) -> str:
    """Textbooks print the rules of an example, and leave its facts to the reader."""
    if isinstance(use, Show) or use.fields:
        return "Add a fact, rule or declaration."
    values = [f"{'@' * (i == use.location)}{i + 1}" for i in range(len(use.terms))]
    return f"Add facts, as in {use.relation}({', '.join(values)}), or a rule or declaration."


def _columns_of(head: Atom) -> tuple[str, ...]:
    """Columns are named after the variables of the first head, where it has them."""
    names: list[str] = []
    for number, term in enumerate(head.terms, 1):
        name = term.name.lstrip("_").lower() if isinstance(term, Variable) else ""
        name = term.function if isinstance(term, Aggregate) else name
        names.append(name if name and name not in names else f"c{number}")
    return tuple(names) if len(set(names)) == len(names) else numbered_columns(len(names))


def _shape(relation: Relation) -> str:
    return f"{relation.name}({', '.join(relation.columns)})"


def _positional(atom: Atom, relations: dict[str, Relation]) -> Atom:
    relation = relations[atom.relation]
    terms, location = atom.terms, atom.location
    if atom.fields:
        given: dict[str, Term] = dict(zip(atom.fields, terms, strict=True))
        for name, term in given.items():
            if name not in relation.columns:
                raise RuleError(term.at, f"There is no column {name} in {_shape(relation)}.")
        terms = tuple(given.get(name, Variable("_", atom.at)) for name in relation.columns)
        if location is not None:
            location = relation.columns.index(atom.fields[location])
    elif len(terms) != len(relation.columns):
        raise RuleError(
            atom.at,
            f"{_shape(relation)} has arity {len(relation.columns)}, but {len(terms)} here. "
            "Write _ for a column to ignore, or name the fields that you want, as column: Value.",
        )
    if location is not None:
        if relation.location not in (None, location):
            raise RuleError(atom.at, f"Elsewhere the @ of {relation.name} is on another column.")
        relation.location = location
    return dataclasses.replace(atom, terms=terms, fields=(), location=location)


def _note_aggregates(rule: Rule, relation: Relation) -> None:
    """An aggregate has one value per group, so the other columns are a key."""
    if not rule.aggregates:
        return
    if relation.aggregates not in ((), rule.aggregates):
        raise RuleError(rule.head.at, f"Another rule for {relation.name} has other aggregates.")
    relation.aggregates = rule.aggregates
    aggregated = dict(rule.aggregates)
    if relation.key is None:
        relation.key = tuple(i for i in range(len(relation.columns)) if i not in aggregated)
    elif any(i in aggregated for i in relation.key):
        raise RuleError(rule.head.at, f"An aggregate cannot be part of the key of {relation.name}.")


def _check_groups_are_apart(rules: list[Rule], relations: dict[str, Relation]) -> None:
    """Each rule aggregates its own matches alone, and only a min or max can be merged later."""
    merged = [r for r in rules if r.aggregates and not relations[r.head.relation].best]
    for first, second in itertools.combinations(merged[:MAX_RULES], 2):
        name = first.head.relation
        if (name, first.timing) != (
            second.head.relation,
            second.timing,
        ) or first.timing == "delete":
            continue
        terms = ((first.head.terms[i], second.head.terms[i]) for i in relations[name].key or ())
        if not any(
            isinstance(a, Constant) and isinstance(b, Constant) and a != b for a, b in terms
        ):
            raise RuleError(
                second.head.at,
                f"The rule on line {first.head.at.line} also aggregates into {name}, and each "
                "would see only its own matches. Derive the matches of both into one relation, "
                "and aggregate that in one rule.",
            )
