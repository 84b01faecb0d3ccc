"""Boolean queries over an index's keys. A query is parsed, never run as code."""

import contextlib
import functools
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError

if TYPE_CHECKING:
    from lark import Lark, Tree

MAX_DEPTH = 100  # of parentheses and ~
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)
_GRAMMAR = r"""
?any: all ("|" all)*
?all: term ("&" term)*
?term: "~" term -> negation
     | "(" any ")" -> group
     | WORD -> word
     | QUOTED -> quoted
WORD: /[^\s&|~()"'][^\s&|~()"]*/
QUOTED: /"(\\.|[^"\\])*"/s | /'(\\.|[^'\\])*'/s
%ignore /\s+/
"""

Index = Mapping[Any, list[Any]]
# A set of values, or with True all values but those. So only a query whose whole answer is
# negative has to read the whole index.
Answer = tuple[set[Any], bool]


@functools.cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, start="any", parser="lalr")


def _parse(text: str) -> "Tree[Any]":
    from lark import Tree, UnexpectedInput

    if not isinstance(text, str):
        raise UsageError(f"A query is text, such as 'whale & ~ship', not {brief(text)}.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        position = error.pos_in_stream or 0
        at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
        fault = f"has a mistake at character {position + 1}, {brief(text[position:][:20])}"
        raise UsageError(
            f"The query {brief(text)} {'ends too soon' if at_end else fault}. Join keys with & "
            '(and) or | (or), negate with ~, group with ( ), and quote a key such as "new york".'
        ) from None
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        depth += node.data in ("negation", "group")
        if depth > MAX_DEPTH:
            raise UsageError(
                f"The query {brief(text)} is nested too deeply: the limit is {MAX_DEPTH} levels "
                "of parentheses and ~."
            )
        pending += [(child, depth) for child in node.children if isinstance(child, Tree)]
    return tree


def evaluate(text: str, index: Index) -> set[Any]:
    values, negative = _answer(_parse(text), index)
    return _as_set(chain.from_iterable(index.values())) - values if negative else values


def _answer(node: Any, index: Index) -> Answer:
    if node.data == "word":
        return _as_set(values_of_word(index, str(node.children[0])) or ()), False
    if node.data == "quoted":
        key = re.sub(r"\\([\\\"'])", r"\1", node.children[0][1:-1])
        return _as_set(index.get(key, ())), False
    values, negative = _answer(node.children[0], index)
    if node.data in ("group", "negation"):
        return values, negative != (node.data == "negation")
    flip = node.data == "any"  # a | b is ~(~a & ~b)
    result = values, negative != flip
    for child in node.children[1:]:
        values, negative = _answer(child, index)
        result = _both(result, (values, negative != flip))
    return result[0], result[1] != flip


def _both(left: Answer, right: Answer) -> Answer:
    (values, negative), (others, others_negative) = left, right
    if negative and others_negative:
        values |= others
    elif negative:
        values = others - values
    elif others_negative:
        values -= others
    else:
        values &= others
    return values, negative and others_negative


def values_of_word(index: Index, word: str) -> list[Any] | None:
    """Those of the text key or, where there is none, of the number that the word spells."""
    values = index.get(word)
    if values is None and _NUMBER.fullmatch(word):
        with contextlib.suppress(ValueError):  # more digits than Python agrees to read
            return index.get(float(word) if "." in word else int(word))
    return values


def _as_set(values: Iterable[Any]) -> set[Any]:
    try:
        return set(values)
    except TypeError as error:
        raise UsageError(
            f"A query gives a set, and this index has values that a set cannot hold ({error}). "
            "Index one value per pair (flat_map_values spreads lists), or use tuples."
        ) from None
