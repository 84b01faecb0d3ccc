import json
import urllib.error
import urllib.parse
import urllib.request
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbmapreduce as mr
from nbmapreduce.core.errors import UsageError
from nbmapreduce.storage import sink
from nbmapreduce.storage.index import reader as index_module
from nbmapreduce.storage.index.query import evaluate

WORDS = {"whale": [1, 2, 3], "ship": [2, 4], "the sea": [3, 4, 5], 'say "hi"': [6], 1851: [1]}


def build(pairs, tag="index", partitions=3):
    mr.from_items(pairs, partitions=partitions).save_index(tag)
    return mr.load_index(tag)


@pytest.fixture
def words(folder):
    return build([(word, book) for word, books in WORDS.items() for book in books])


def test_keys_match_as_in_a_dict_and_values_keep_input_order(executor):
    nan = float("nan")
    keys = [1, "1", 1.0, None, True, (1, nan), Decimal("1.00"), nan, (1.0, -nan), b"1", -0.0, 0]
    index = build([(key, position) for position, key in enumerate(keys)])
    assert index[True] == index[1.0] == [0, 2, 4, 6] and index["1"] == [1]
    assert index[None] == [3] and index[float("nan")] == [7] and index[1, float("nan")] == [5, 8]
    assert index[0] == [10, 11] and len(index) == 7
    assert {repr(key) for key in index} == {"1", "'1'", "None", "(1, nan)", "nan", "b'1'", "-0.0"}
    assert 2 not in index and index.get("absent") is None


def test_a_lookup_touches_one_of_many_chunks(folder, monkeypatch):
    monkeypatch.setattr(sink, "CHUNK_BYTES", 200_000)
    expected = {}
    for n in range(20_000):
        expected.setdefault(f"key {n % 7001}", []).append(n)
    index = build([(f"key {n % 7001}", n) for n in range(20_000)])
    assert len(mr.store().info("index").chunks) > 5
    reads, read = [], index_module.read_sound
    monkeypatch.setattr(index_module, "read_sound", lambda *a: reads.append(a) or read(*a))
    assert index["key 5"] == index["key 5"] == [5, 7006, 14007] and len(reads) == 1
    assert {key: index[key] for key in expected} == expected == dict(index.items())
    assert not any(f"other {n}" in index for n in range(5000))
    assert dict(mr.load("index").collect()) == expected
    assert index.query('~"key 1" & ~"key 2"') == {
        n for n in range(20_000) if n % 7001 not in (1, 2)
    }


def test_the_jobs_samples_are_the_users_pairs_and_no_buckets(folder):
    mr.from_items(["whale"]).map(lambda word: (word, 5)).save_index("index")
    shown = repr(mr.last_job())
    assert "map output: ('whale', 5)" in shown
    assert "groups:" not in shown and "result:" not in shown


def test_an_empty_index(folder):
    index = build([])
    assert dict(index) == {} and index.query("~a") == set() and "a" not in index


def test_an_index_is_read_only(words):
    words["whale"].append(99)
    assert words["whale"] == [1, 2, 3]
    with pytest.raises(TypeError):
        words["whale"] = []


def test_misuse_gets_clear_errors(words):
    with pytest.raises(mr.MapReduceError, match="needs .key, value. pairs, but met 'ab'"):
        build([("a", 1), "ab"], "bad")
    with pytest.raises(mr.MapReduceError, match="Use a tuple"):
        build([(["a"], 1)], "bad")
    with pytest.raises(UsageError, match="cannot be appended"):
        mr.from_items([1]).save("index", append=True)
    mr.from_items([1]).save("plain")
    with pytest.raises(UsageError, match="holds records, not an index"):
        mr.load_index("plain")
    with pytest.raises(UsageError, match="set cannot hold"):
        build([("a", [1])], "lists").query("a")
    with pytest.raises(mr.MapReduceError, match="Join with mr.load"):
        mr.from_items(["whale"]).map(lambda word: words[word]).collect()


def test_queries(words):
    assert words.query('whale & (ship | ~"the sea")') == {1, 2}
    assert words.query("~whale") == {4, 5, 6} and words.query("absent") == set()
    assert words.query("'the sea' & ship | whale & ~ship") == {1, 3, 4}
    assert words.query(r'"say \"hi\""') == {6}
    assert words.query("1851") == {1} and words.query('"1851"') == set()
    assert words.query(" | ".join(["ship"] * 3000)) == {2, 4}
    assert words.query("(" * 100 + "ship" + ")" * 100) == {2, 4}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "ends too soon"),
        ("a &", "ends too soon"),
        ("(a", "ends too soon"),
        ("a b", "character 3"),
        ("a && b", "character 4"),
        ('"open', "character 1"),
        ("__import__('os')", "character 11"),
        ("(" * 5000 + "a" + ")" * 5000, "nested too deeply"),
        ("~" * 5000 + "a", "nested too deeply"),
        (None, "A query is text"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_malformed_queries_get_clear_errors(query, message):
    with pytest.raises(UsageError, match=message):
        evaluate(query, {})


expressions = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: (
        inner.map("~{}".format)
        | inner.map("({})".format)
        | st.builds("{} {} {}".format, inner, st.sampled_from("&|"), inner)
    ),
)


@given(expressions, st.dictionaries(st.sampled_from("abcx"), st.lists(st.integers(0, 7))))
def test_queries_agree_with_python_on_bit_masks(query, index):
    masks = {key: sum(1 << value for value in set(index.get(key, ()))) for key in "abcd"}
    everything = {value for values in index.values() for value in values}
    assert evaluate(query, index) == {v for v in everything if eval(query, masks) >> v & 1}


def fetch(server, route, token=None, **query):
    url = f"{server.url}/{route}?{urllib.parse.urlencode(query)}"
    headers = {"Authorization": f"Bearer {server.token if token is None else token}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_http_routes_are_paged_and_behind_the_token(words):
    with words.serve() as server:
        assert server.url.startswith("http://127.0.0.1:") and server.token not in repr(server)
        items, offset = [], 0
        while offset is not None:
            page = fetch(server, "items", offset=offset, limit=2)
            items, offset = items + page["results"], page["next"]
        assert dict(items) == WORDS and page["total"] == len(items) == 5
        assert fetch(server, "keys")["results"] == list(words)
        assert fetch(server, "values")["results"] == list(words.values())
        assert fetch(server, "values", key="the sea", offset=1)["results"] == [4, 5]
        answer = fetch(server, "query", q="~ship", limit=3)
        assert answer == {"results": [1, 3, 5], "total": 4, "next": 3}
        assert fetch(server, "values", key="absent") == 404
        assert fetch(server, "query", q="a &") == fetch(server, "keys", limit=-1) == 400
        assert {fetch(server, r, token="no") for r in ("keys", "values", "items", "query")} == {401}
