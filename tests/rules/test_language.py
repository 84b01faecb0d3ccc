import doctest

import pytest

from nbmapreduce.core.errors import UsageError
from nbmapreduce.rules import network
from nbmapreduce.rules.limits import Limits
from nbmapreduce.rules.network import evaluate
from nbmapreduce.rules.syntax import RuleError

FACTS = "n(1). n(2). n(3). n(10). e(a, b, 1). e(a, c, 1). e(b, c, 5). e(c, c, 2).\n"


@pytest.mark.parametrize(
    "rules, rows",
    [
        ("r(X, Z) :- e(X, Y, _), e(Y, Z, _), X != Z.", [("a", "c"), ("b", "c")]),
        ("r(X) :- e(X, X, _).", [("c",)]),
        ("r(X) :- e(X, _, _), not e(_, X, _).", [("a",)]),
        ("r(X) :- n(X), notin n(X + 1);", [(3,), (10,)]),
        ("r(X) :- n(X - 1), n(X).", [(2,), (3,)]),
        ("r(Z) :- Z = Y * 2, Y := X + 1, n(X), X >= 3.", [(8,), (22,)]),
        ("r(7 / 2, -7 % 3, 1 + 2 * 3, 10 - 2 - 3, -(1 + 1)).", [(3.5, 2, 7, 5, -2)]),
        ("r(floor(2.5), ceil(2.5), abs(-1), least(1, 2), greatest(1, 2)).", [(2, 3, 1, 1, 2)]),
        ('r("/" + X + text(C)) :- e(X, c, C), C < 2.', [("/a1",)]),
        ("r(6 / (X - 1)) :- n(X), X < 3.", [(None,), (6.0,)]),
        ("v(null). v(1). r(X) :- v(X), X == null.", [(None,)]),
        ('v("7"). v(7). v(7.0). r(X) :- v(X).', [(7,), ("7",)]),
        ("r(X, sum<C>, count<*>, count<C>) :- e(X, _, C), X == a.", [("a", 2, 2, 1)]),
        ("r(min<X>, max<X>, avg<X>, percentile<75, X>) :- n(X).", [(1, 10, 4.0, 3)]),
        ("r(count<*>, sum<X>) :- n(X), X > 99.", [(0, 0)]),
        ("r(min<X>) :- n(X), X > 99.", []),
        ("view r(to, cost) key(). r(Y, max<C>) :- e(_, Y, C).", [("c", 5)]),
        ("v(name: x, size: 3). r(S) :- v(size: S).", [(3,)]),
        ("next(1, 2). event(3). r(X + Y) :- next(X, _), event(Y).", [(4,)]),
        ("r() :- n(10). # a comment\n// another", [()]),
        ("r(0). odd(X + 1) :- r(X), X < 4. r(X + 1) :- odd(X).", [(0,), (2,), (4,)]),
        ("r(X, 0) :- n(X), X < 2. r(Y, max<L + 1>) :- r(X, L), n(Y), X < Y.",
         [(1, 0), (2, 1), (3, 2), (10, 3)]),
    ],
)  # fmt: skip
def test_answers(rules, rows):
    assert repr(evaluate(FACTS + rules)["r"]) == repr(rows)


@pytest.mark.parametrize(
    "text, line, column, words",
    [
        ("a(1)", 1, 5, "end of the text"),
        ("a(1).\nb(X) :- a(X) a(X).", 2, 14, "Expected '.' or ','"),
        ('a("open).', 1, 3, "closing quote"),
        ("a(1). ?", 1, 7, "character '?'"),
        ('a(1).\na("\ud800").', 2, 4, "character"),
        ("a(1).\n a(1, 2).", 2, 2, "arity 1, but 2"),
        ("link(1). b(X) :- lnk(X).", 1, 18, "Did you mean link?"),
        ("a(1). b(X, Y) :- a(X).", 1, 12, "nothing gives Y a value"),
        ("a(1). b(X) :- a(X), not a(Y).", 1, 27, "unsafe"),
        ("a(1). b(X) :- a(X), Y > X.", 1, 21, "unsafe"),
        ("a(_).", 1, 3, "unsafe"),
        ("a(1). b(X) :- a(X), not c(X). c(X) :- b(X).", 1, 25, "stratified"),
        ("a(1). a(sum<X>) :- a(X).", 1, 20, "min or max"),
        ("a(1). b(X) :- a(min<X>).", 1, 17, "head"),
        ("a(x: 1). b(X) :- a(y: X).", 1, 23, "no column y in a(x)"),
        ("a(x: 1, y: 2). a(x: 3).", 1, 16, "every column"),
        ("table a(k, v) key(k). a(1, 2). a(1, 3).", 1, 32, "two rows with one key"),
        ("table a(k, v) key(k). a(1, 2). a(K, V + 1) :- a(K, V).", 1, 32, "'next'"),
        ("table a(k) key(v).", 1, 16, "no column v"),
        ("a(1). delete a(X) :- a(X).", 1, 14, "table a(c1)"),
        ("a(@1, 2). a(1, @2).", 1, 11, "another column"),
        ("aB(1). ab(1).", 1, 8, "already"),
        ("sqlite_master(1).", 1, 1, "reserved"),
        ("a(x). b(X + 1) :- a(X).", 1, 7, "needs numbers"),
        ("a(x). b(sum<X>) :- a(X).", 1, 7, "needs numbers"),
        ("a(1). b(2). n(count<*>) :- a(_).\nn(count<*>) :- b(_).", 2, 1, "line 1 also aggregates"),
        ("a(2). a(X * X) :- a(X).", 1, 7, "64 bits"),
        ("a(9223372036854775807). a(1). b(sum<X>) :- a(X).", 1, 31, "64 bits"),
        ("a(" + "9" * 5000 + ").", 1, 3, "64 bits"),
        ("a(1e999).", 1, 3, "too large"),
        ("a(x). a(X + X) :- a(X).", 1, 7, "1,000 characters"),
        ("a(" + "1+" * 5000 + "1).", 1, 36, "nests at most 16"),
        ("a(1). b(X) :- " + "a(X), " * 99 + "a(X).", 1, 7, "at most 30"),
        ("a(load_extension(x)).", 1, 3, "no function"),
        ("a(1). b(min(X)) :- a(X).", 1, 9, "min<X>"),
        ("a(1). b(X) :- a(X), !a(X).", 1, 21, "'not link"),
        ("% a remark", 1, 1, "A comment starts with #"),
        ("define(link, keys(0, 1)).", 1, 14, "table link"),
        ("/* two\nlines */ a(1) a", 2, 15, "Unexpected 'a'"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_errors_say_where_and_what(text, line, column, words):
    with pytest.raises(RuleError) as caught:
        evaluate(text)
    assert str(caught.value).startswith(f"line {line}, column {column}: ")
    assert words in str(caught.value)


def test_brackets_alone_do_not_nest():
    assert evaluate("a(" + "(" * 5000 + "1" + ")" * 5000 + ").")["a"] == [(1,)]


def test_definitions_cannot_blow_a_rule_up():
    doubling = ", ".join(f"X{i + 1} = X{i} + X{i}" for i in range(28))
    with pytest.raises(RuleError, match="Split this rule"):
        evaluate(f"a(1). b(X28) :- a(X0), {doubling}.")


@pytest.mark.parametrize(
    "text",
    [
        "n(0).\nn(X + 1) :- n(X).",
        "e(a, a, -1). d(a, 0).\nd(Y, min<C + D>) :- d(X, C), e(X, Y, D).",
    ],
)
def test_divergence_stops_at_the_stated_number_of_tuples(text):
    with pytest.raises(RuleError, match="line 2, column 1: Stopped after 1,000 tuples"):
        evaluate(text, Limits(tuples=1000))


def test_a_join_that_gives_nothing_for_ever_stops_at_the_time_limit():
    with pytest.raises(RuleError, match=r"after 0\.1 s"):
        rule = "r(count<*>) :- n(A), n(B), n(C), n(D), n(E)."
        evaluate(rule, Limits(seconds=0.1), n=[(i,) for i in range(500)])


@pytest.mark.parametrize("row", [(2**64,), (float("nan"),), ([1],), ("\ud800",), 1])
def test_given_facts_are_checked(row):
    with pytest.raises(UsageError, match="n cannot hold"):
        evaluate("r(X) :- n(X).", n=[row])


def test_the_docstring_example():
    assert doctest.testmod(network) == (0, 1)


def test_long_text_counts_towards_the_limit():
    with pytest.raises(RuleError, match="1,000 tuples"):
        evaluate(
            f'n(0, "{"x" * 100_000}"). n(X + 1, Text) :- n(X, Text), X < 50.', Limits(tuples=1000)
        )


def test_rules_that_aggregate_into_different_rows_may_share_a_head():
    rules = "a(1). b(2). b(3). n(a, count<*>) :- a(_). n(b, count<*>) :- b(_)."
    assert evaluate(rules)["n"] == [("a", 1), ("b", 2)]
