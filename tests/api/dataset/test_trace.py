from operator import add

import pytest

import nbmapreduce as mr


def texts(phase):
    return [[record.text for record in lane.records] for lane in phase.lanes]


def test_a_key_can_be_followed_from_input_to_output():
    def mapper(line):
        for word in line.split():
            yield word, 1

    def reducer(word, ones):
        yield f"{word}={sum(ones)}"

    trace = mr.from_items(["a b", "a"], 2).map_reduce(mapper, reducer, partitions=1).trace()
    names = [phase.name for phase in trace.phases]
    assert names == ["split", "map", "partition", "shuffle", "sort and group", "reduce"]
    split, *_, grouped, reduced = trace.phases
    assert split.lanes[0].records[0].keys == ("'a'", "'b'")
    assert texts(grouped) == [["('a', [1, 1])", "('b', [1])"]]
    assert [(r.text, r.keys) for r in reduced.lanes[0].records] == [
        ("'a=2'", ("'a'",)),
        ("'b=1'", ("'b'",)),
    ]


def words(line):
    for word in line.split():
        yield word, 1


def total(word, ones):
    yield word, sum(ones)


class Ranking:
    def __init__(self):
        self.counts = []

    def __call__(self, word, ones):
        self.counts.append((sum(ones), word))

    def close(self):
        return sorted(self.counts)


LINES = mr.from_items(["a b", "b c b"], 2)
PAIRS = mr.from_items([("a", 1), ("b", 2)], 2)


@pytest.mark.parametrize(
    "dataset, first, last",
    [
        (LINES.map_reduce(words), ["'a b'", "'b c b'"], ["('b', 1)"] * 3),
        (PAIRS.join(PAIRS), ["('b', 2)"], ["('b', (2, 2))"]),
        (PAIRS.join(PAIRS, partitions=2), ["('b', 2)"], ["('b', (2, 2))"]),
        (LINES.map_reduce(words, total).sort(lambda p: -p[1]), ["'a b'", "'b c b'"], ["('b', 3)"]),
        (LINES.map_reduce(words, total).values().sort(partitions=1), ["'a b'", "'b c b'"], ["3"]),
        (LINES.map_reduce(words, Ranking, partitions=1), ["'a b'", "'b c b'"], ["(3, 'b')"]),
    ],
    ids=["map", "broadcast join", "shuffled join", "sort", "sort in one task", "close"],
)
def test_a_key_is_found_in_every_phase(dataset, first, last):
    way = [
        [record.text for lane in phase.lanes for record in lane.records if "'b'" in record.keys]
        for phase in dataset.trace().phases
    ]
    assert all(way)
    assert (way[0], way[-1]) == (first, last)


def test_a_pair_is_traced_whatever_its_first_half():
    assert mr.from_items([{"a": 1}, {"a": 1}]).distinct().trace().keys == ["{'a': 1}"]
    assert len(mr.from_items([1, 2]).map(lambda n: (Ranking(), n)).trace().keys) == 1


def test_keys_that_are_shortened_alike_stay_apart():
    keys = ["x" * 200 + middle + "x" * 200 for middle in "ab"]
    trace = mr.from_items(keys).frequencies().trace()
    assert len(trace.keys) == 2
    grouped = next(phase for phase in trace.phases if phase.name == "sort and group")
    assert len(sum(texts(grouped), [])) == 2


def test_a_trace_says_where_the_whole_job_has_other_partitions():
    pairs = mr.from_items(range(1000), 8).map(lambda n: (n, n))
    assert "8 map tasks and 8 partitions, so" in pairs.group_by_key().trace().note
    assert pairs.group_by_key(partitions=2).trace().note.endswith("has 8 map tasks.")
    assert PAIRS.group_by_key().trace().note == ""


def test_only_the_first_records_are_traced():
    trace = mr.from_items(range(10**7)).map(lambda x: (0, x)).reduce_by_key(add).trace(6)
    assert texts(trace.phases[0]) == [["0", "1"], ["2", "3"], ["4", "5"]]
    assert sum(texts(trace.phases[-1]), []) == ["(0, 15)"]
    assert "first 6" in trace.note


def test_a_trace_skips_what_the_reader_may_and_is_not_the_last_job(inline, tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n{\n2\n")
    numbers = mr.read_jsonl(tmp_path / "a.jsonl").skip_bad_records(1)
    assert numbers.count() == 2
    assert sum(texts(numbers.trace().phases[0]), []) == ["1", "2"]
    assert mr.last_job().name == "count"


def test_an_outline_shows_each_step_once_on_either_side_of_a_union(inline):
    numbers = mr.from_items(range(4))
    plan = numbers.map(abs).union(numbers.map(str)).sample(0.5).map(repr).explain()
    labels = [step.label for step in plan.stages[0].steps]
    assert labels == ["map(abs)", "map(str)", "sample", "map(repr)"]
