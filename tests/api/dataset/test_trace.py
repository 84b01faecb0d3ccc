from operator import add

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
