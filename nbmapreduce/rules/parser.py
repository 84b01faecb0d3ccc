"""Text to `Syntax`. The parser is LALR and builds nodes as it reduces, so it never recurses."""

import functools
import re
import threading
from importlib import resources
from typing import Any, NamedTuple, cast

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from nbmapreduce.rules.functions import (
    AGGREGATES,
    FUNCTIONS,
    OPERATORS,
    TAKE_TEXT,
    BadValue,
    check_numbers,
    storable,
)
from nbmapreduce.rules.limits import MAX_CHARACTERS, MAX_COLUMNS, MAX_LITERALS, MAX_NESTING
from nbmapreduce.rules.syntax import (
    Aggregate,
    Atom,
    Comparison,
    Constant,
    Declaration,
    Expression,
    Operation,
    Position,
    Rule,
    RuleError,
    Show,
    Syntax,
    Term,
    Value,
    Variable,
)

_SIGNS = {name: sign for sign, name in OPERATORS.items()}
_WORDS: dict[str, Value] = {"null": None, "true": 1, "false": 0}
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_EXPECTED = {
    "_END": "'.'",
    "COMMA": "','",
    "LPAR": "'('",
    "RPAR": "')'",
    "_IF": "':-'",
    "COMPARE": "a comparison",
    "NAME": "a lower-case name",
    "VARIABLE": "a variable",
    "NUMBER": "a number",
    "STRING": "a string",
}
# For those who know Prolog or another Datalog.
_HINTS = {
    "%": " A comment starts with # or //.",
    "?": " There are no queries: a cell shows what its rules derive, or write 'show path.'",
    **dict.fromkeys("!~\\", " Write 'not link(X, Y)' to negate, and != for 'differs'."),
}


class _Argument(NamedTuple):
    field: str | None
    located: bool
    term: Term


class _Negated(NamedTuple):
    atom: Atom


@v_args(inline=True)
class _Builder(Transformer[Token, Syntax]):
    source = ""

    def _at(self, token: Token) -> Position:
        return Position(token.line or 1, token.column or 1, self.source)

    def start(self, *statements: Rule | Declaration | list[Show]) -> Syntax:
        return Syntax(
            tuple(s for s in statements if isinstance(s, Rule)),
            tuple(s for s in statements if isinstance(s, Declaration)),
            tuple(show for s in statements if isinstance(s, list) for show in s),
            Position(1, 1, self.source),
        )

    def names(self, *items: Any) -> tuple[Any, ...]:
        return items

    body = names

    def show(self, names: tuple[Token, ...]) -> list[Show]:
        return [Show(str(name), self._at(name)) for name in names]

    def key(self, names: tuple[Token, ...] | None) -> tuple[Token, ...]:
        return names or ()

    def declaration(self, kind: Token, atom: Atom, key: tuple[Token, ...] | None) -> Declaration:
        columns: list[str] = []
        for term in atom.terms:
            name = term.value if isinstance(term, Constant) and not atom.fields else None
            if not (isinstance(name, str) and re.fullmatch("[a-z][A-Za-z0-9_]*", name)):
                raise RuleError(term.at, "A column's name is a lower-case word, such as cost.")
            if name.lower() in map(str.lower, columns):
                raise RuleError(term.at, f"There are two columns called {name}.")
            columns.append(name)
        for column in key or ():
            if column not in columns:
                raise RuleError(self._at(column), f"{atom.relation} has no column {column}.")
        indices = None if key is None else tuple(sorted({columns.index(name) for name in key}))
        return Declaration(
            str(kind), atom.relation, tuple(columns), indices, atom.location, atom.at
        )

    def rule(self, timing: Token | None, head: Atom, body: tuple[Any, ...] | None) -> Rule:
        body = body or ()
        if len(body) > MAX_LITERALS:
            raise RuleError(head.at, f"A body has at most {MAX_LITERALS} parts. Split this rule.")
        return Rule(
            head,
            str(timing or "now"),
            tuple(part for part in body if isinstance(part, Atom)),
            tuple(part.atom for part in body if isinstance(part, _Negated)),
            tuple(part for part in body if isinstance(part, Comparison)),
        )

    def positive(self, atom: Atom | Expression) -> Atom:
        if not isinstance(atom, Atom):
            raise RuleError(atom.at, "Expected an atom, such as link(X, Y), or a comparison.")
        for term in atom.terms:
            _expression(term)
        return atom

    def negative(self, atom: Atom) -> _Negated:
        return _Negated(self.positive(atom))

    def comparison(self, left: Any, sign: Token, right: Any) -> Comparison:
        operator = "==" if sign in ("=", ":=") else str(sign)
        return Comparison(operator, _expression(left), _expression(right), self._at(sign))

    def call(self, name: Token, *arguments: _Argument) -> Atom:
        at = self._at(name)
        fields = tuple(argument.field for argument in arguments if argument.field)
        located = [i for i, argument in enumerate(arguments) if argument.located]
        if len(arguments) > MAX_COLUMNS:
            raise RuleError(at, f"A relation has at most {MAX_COLUMNS} columns.")
        if fields and len(set(fields)) != len(arguments):
            raise RuleError(at, f"Name every field of {name} here, each once, or name none.")
        if len(located) > 1:
            raise RuleError(at, "A tuple lives at one node, so an atom has one @ at most.")
        terms = tuple(argument.term for argument in arguments)
        return Atom(str(name), terms, fields, located[0] if located else None, at)

    def argument(self, field: Token | None, marker: Token | None, term: Any) -> _Argument:
        term = term if isinstance(term, Aggregate) else _expression(term)
        return _Argument(field and str(field), marker is not None, term)

    def aggregate(self, name: Token, *parts: Any) -> Aggregate:
        _, percent, operand, _ = parts  # between the angle brackets
        at = self._at(name)
        if name not in AGGREGATES:
            raise RuleError(at, f"There is no aggregate {name}. Use {', '.join(AGGREGATES)}.")
        if (name == "percentile") != (percent is not None) or float(percent or 0) > 100:
            raise RuleError(at, "Write percentile<25, X>, with 0 to 100; other aggregates, sum<X>.")
        if isinstance(operand, Token) and name != "count":
            raise RuleError(at, f"Only count takes *. Write {name}<X>.")
        value = None if isinstance(operand, Token) else _expression(operand)
        return Aggregate(str(name), value, None if percent is None else float(percent), at)

    def operation(self, left: Any, sign: Token, right: Any) -> Operation:
        match sign, left, right:
            case "-", Constant(str(word)), Constant(rest):
                raise RuleError(left.at, f'Put a name with a hyphen in quotes: "{word}-{rest}".')
        return _operation(OPERATORS[sign], (left, right), self._at(sign))

    def negation(self, sign: Token, operand: Any) -> Expression:
        at = self._at(sign)
        if isinstance(operand, Constant) and isinstance(operand.value, int | float):
            return Constant(-operand.value, at)
        return _operation("minus", (Constant(0, at), operand), at)

    def variable(self, name: Token) -> Variable:
        return Variable(str(name), self._at(name))

    def symbol(self, name: Token) -> Constant:
        return Constant(_WORDS.get(name, str(name)), self._at(name))

    def number(self, digits: Token) -> Constant:
        try:
            # Python refuses to convert thousands of digits; twenty are already too many.
            value = int(digits.lstrip("0")[:20] or 0) if digits.isdigit() else float(digits)
            return Constant(storable(value), self._at(digits))
        except BadValue as error:
            raise RuleError(self._at(digits), str(error)) from None

    def string(self, quoted: Token) -> Constant:
        def unescape(match: re.Match[str]) -> str:
            if match[1] not in _ESCAPES:
                raise RuleError(self._at(quoted), r"""The escapes are \n, \t, \\, \" and \'.""")
            return _ESCAPES[match[1]]

        return Constant(re.sub(r"\\(.)", unescape, quoted[1:-1]), self._at(quoted))


def _operation(function: str, operands: tuple[Any, ...], at: Position) -> Operation:
    operands = tuple(map(_expression, operands))
    depth = 1 + max((o.depth for o in operands if isinstance(o, Operation)), default=0)
    if depth > MAX_NESTING:
        raise RuleError(at, f"An expression nests at most {MAX_NESTING} operations deep.")
    constants = tuple(operand.value for operand in operands if isinstance(operand, Constant))
    try:  # now, and not when the rule first has a match
        if len(constants) == len(operands):
            FUNCTIONS[function][1](*constants)
        elif function not in TAKE_TEXT:
            check_numbers(_SIGNS.get(function, function), constants)
    except BadValue as error:
        raise RuleError(at, str(error)) from None
    return Operation(function, operands, at, depth)


def _expression(node: Term | Atom) -> Expression:
    if isinstance(node, Aggregate):
        raise RuleError(node.at, "An aggregate can only be a whole argument of a rule's head.")
    if not isinstance(node, Atom):
        return node
    if node.relation in AGGREGATES:
        raise RuleError(
            node.at,
            f"An aggregate has angle brackets, as in {node.relation}<X>, and goes in a head. "
            "For the smaller or larger of two values, use least(X, Y) or greatest(X, Y).",
        )
    if node.relation in ("key", "keys"):
        raise RuleError(
            node.at, "Declare a key like this: table link(from, to, cost) key(from, to)."
        )
    if node.relation not in FUNCTIONS:
        known = ", ".join(name for name in FUNCTIONS if name not in OPERATORS.values())
        raise RuleError(node.at, f"There is no function {node.relation}. Use {known}.")
    count = FUNCTIONS[node.relation][0]
    if len(node.terms) != count or node.fields or node.location is not None:
        raise RuleError(node.at, f"Write {node.relation}({', '.join('XY'[:count])}).")
    return _operation(node.relation, node.terms, node.at)


def _syntax_error(error: UnexpectedInput, source: str) -> RuleError:
    at = Position(error.line, error.column, source)
    if not isinstance(error, UnexpectedToken):
        character = source[error.pos_in_stream or 0]
        if character in "\"'":
            return RuleError(at, "This string has no closing quote on its line.")
        return RuleError(at, f"Unexpected character {character!r}.{_HINTS.get(character, '')}")
    token = error.token
    found = repr(token[:30])
    if token.type == "$END":
        at, found = Position(token.end_line or 1, token.end_column or 1, source), "end of the text"
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in error.accepts)
    hint = _HINTS.get(token, "")
    if token.type == "NAME" and error.accepts == {"LPAR"}:
        hint = " Leave out any label before a rule, and any line that names the program."
    return RuleError(at, f"Unexpected {found}. Expected {expected or repr('>')}.{hint}")


_builder = _Builder()
_one_at_a_time = threading.Lock()  # the builder holds the text being parsed


@functools.cache
def _parser() -> Lark:
    grammar = (resources.files(__package__) / "grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_builder)


def parse(source: str) -> Syntax:
    if len(source) > MAX_CHARACTERS:
        problem = f"A program has at most {MAX_CHARACTERS:,} characters."
        raise RuleError(Position(1, 1, source), problem)
    if unstorable := re.search("[\0\ud800-\udfff]", source):
        before = source[: unstorable.start()]
        at = Position(before.count("\n") + 1, len(before) - before.rfind("\n"), source)
        raise RuleError(at, f"Unexpected character {unstorable[0]!r}.")
    with _one_at_a_time:
        _builder.source = source
        try:
            return cast(Syntax, _parser().parse(source))
        except UnexpectedInput as error:
            raise _syntax_error(error, source) from None
