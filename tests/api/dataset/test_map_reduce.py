from collections import Counter

import pytest

import nbmapreduce as mr

LINES = ["a b a", "b c", "a"]


def words(line):
    for word in line.split():
        yield word, 1


def total(key, values):
    yield key, sum(values)


def test_a_combiner_changes_what_travels_and_not_the_result(executor):
    counts = mr.from_items(LINES, 1).map_reduce(words, total, combiner=total, partitions=1)
    assert counts.collect() == [("a", 3), ("b", 2), ("c", 1)]
    mapping = mr.last_job().stages[0]
    assert (mapping.records_before_combine, mapping.records_out) == (6, 3)


def test_in_mapper_combining_with_a_task_class(executor):
    class Mapper:
        def __init__(self):
            self.counts = Counter()

        def __call__(self, line):
            self.counts.update(line.split())

        def close(self):
            mr.increment("closed")
            yield from self.counts.items()

    counts = mr.from_items(LINES, 2).map_reduce(Mapper, total)
    assert dict(counts.collect()) == {"a": 3, "b": 2, "c": 1}
    assert mr.last_job().counters == {"closed": 2}


def test_order_inversion_with_a_partitioner_and_key_order(executor):
    def mapper(line):
        for left, right in zip(line.split(), line.split()[1:], strict=False):
            yield (left, right), 1
            yield (left, "~"), 1

    class Reducer:
        def __call__(self, key, ones):
            if key[1] == "~":
                self.total = sum(ones)
            else:
                yield key, sum(ones) / self.total

    shares = mr.from_items(LINES).map_reduce(
        mapper,
        Reducer,
        partitioner=lambda key, n: mr.stable_hash(key[0]) % n,
        key_order=lambda key: (key[0], key[1] != "~"),
    )
    assert dict(shares.collect()) == {("a", "b"): 1.0, ("b", "a"): 0.5, ("b", "c"): 0.5}


def test_keys_arrive_sorted_and_values_in_their_order(inline):
    pairs = mr.from_items([("b", 1), (None, 2), (2, 3), ("b", 4), ((1,), 5), (1.5, 6)])
    groups = pairs.map_reduce(None, lambda k, v: [(k, v)], value_order=lambda v: -v, partitions=1)
    assert groups.collect() == [(None, [2]), (1.5, [6]), (2, [3]), ("b", [4, 1]), ((1,), [5])]


def test_a_partition_becomes_the_part_file_of_its_number(executor, tmp_path):
    def reducer(key, values):
        yield f"{key} in {mr.task().partition}"

    pairs = mr.from_items([(2, 0), (0, 0)])
    pairs.map_reduce(None, reducer, partitioner=lambda k, n: k, partitions=3).write_text(
        tmp_path / "o"
    )
    assert (tmp_path / "o" / "part-00002").read_text() == "2 in 2\n"


def test_a_line_has_its_path_as_key_through_filter_union_and_cache(executor, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"{name}\n\n")
    lines = mr.read_text(tmp_path / "a").union(mr.read_text(tmp_path / "b")).filter(bool)
    for source in (lines, lines.sample(1.0).cache()):
        mapped = source.map_reduce(lambda path, line: [(path, line, mr.task().path)]).collect()
        assert mapped == [(str(tmp_path / n), n, str(tmp_path / n)) for n in "ab"]


@pytest.mark.parametrize("value", [lambda x: x, lambda x: x / 3, lambda x: x if x % 999 else 0.5])
def test_a_summarised_reducer_gives_the_plain_answer(inline, value):
    def size(key, values):
        yield key, len(values)

    def mean(key, values):
        yield key, sum(values) / len(values)

    pairs = mr.from_items(range(530_000), 2).map(lambda x: (x % 3, value(x))).cache()
    for function in (size, mean):
        fast = pairs.map_reduce(None, function).collect()
        with mr.options(compile=False):
            assert fast == pairs.map_reduce(None, function).collect()


def returns_a_pair(key, values):
    return key, sum(values)


def returns_key_and_total(key, values):
    return [key, sum(values)]


def forgets_to_yield(key, values):
    sum(values)


@pytest.mark.parametrize(
    "reducer",
    [
        returns_a_pair,
        returns_key_and_total,
        forgets_to_yield,
        lambda k, v: sum(v),
        lambda k, v: f"{k}",
        lambda k, v: {k: 1},
        lambda k, v: {k},
    ],
)
def test_a_beginners_slips_say_to_yield(inline, reducer):
    with pytest.raises(mr.MapReduceError, match="yield"):
        mr.from_items(LINES).map_reduce(words, reducer).collect()


@pytest.mark.parametrize("record", ["ab", {"a": 1, "b": 2}, (1, 2, 3)])
def test_only_a_tuple_or_list_of_two_is_a_pair(inline, record):
    for job in (
        mr.from_items([record]).group_by_key(),
        mr.from_items([record]).map_values(str),
        mr.from_items([0]).map_reduce(lambda _: [record], total),
    ):
        with pytest.raises(mr.JobError, match=r"Expected a \(key, value\) pair"):
            job.collect()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mapper": 3}, "needs a function"),
        ({"mapper": lambda a, b, c: [a]}, "takes one parameter"),
        ({"reducer": lambda values: []}, "takes two parameters"),
        ({"combiner": total}, "has none"),
        ({"reducer": total, "partitions": 0}, "from 1 up"),
        ({"reducer": total, "partitioner": lambda key, n: n}, r"number in range\(1\)"),
    ],
)
def test_wrong_arguments_are_named(inline, arguments, message):
    with pytest.raises(mr.MapReduceError, match=message):
        mr.from_items([("a", 1)]).map_reduce(**arguments).collect()


def test_a_returned_list_is_a_slip_only_if_it_starts_with_the_key_itself(inline):
    assert mr.from_items([(1, 2), (1, 1)]).map_reduce(None, lambda k, v: sorted(v)).collect() == [
        1,
        2,
    ]
    with pytest.raises(mr.JobError, match="yield"):
        mr.from_items([((1, 2), 3)]).map_reduce(None, lambda k, v: [k, (sum(v), 1)]).collect()
    with pytest.raises(mr.JobError, match="yield"):
        mr.from_items(LINES).map_reduce(lambda line: [line, 1], total).collect()


def test_a_mapper_may_return_a_dicts_items(inline):
    counts = mr.from_items(LINES).map_reduce(lambda line: Counter(line.split()).items(), total)
    assert dict(counts.collect()) == {"a": 3, "b": 2, "c": 1}


def test_having_no_yield_is_seen_behind_an_assert_a_helper_or_a_class(inline):
    def checks(line):
        assert line

    def helps(line):
        def helper():
            return line

        helper()

    class Silent:
        def __call__(self, line):
            print(line)

    def leaves(line):
        if line:
            return

    for mapper in (checks, helps, Silent, Silent()):
        with pytest.raises(mr.MapReduceError, match="no `yield`"):
            mr.from_items(LINES).map_reduce(mapper)
    assert mr.from_items(LINES).map_reduce(leaves).collect() == []


def test_a_task_class_in_flat_map_may_return_any_iterable_but_is_no_combiner(inline):
    class Twice:
        def __call__(self, record, other=None):
            return (record, record) if record else None

    assert mr.from_items([0, 1]).flat_map(Twice).collect() == [1, 1]
    with pytest.raises(mr.MapReduceError, match="not a task class"):
        mr.from_items(LINES).map_reduce(words, total, combiner=Twice)


def test_the_path_is_never_that_of_another_file_of_the_split(inline, tmp_path):
    for number in range(100):
        (tmp_path / f"{number:03}.txt").write_text(f"{tmp_path / f'{number:03}.txt'}\n")
    lines = mr.read_text(tmp_path / "*.txt")

    def named(dataset):
        return dataset.map(lambda line: (line, mr.task().path)).collect()

    for regrouped in (lines.map_partitions(list), lines.map_partitions(iter), lines.pipe("cat")):
        assert all(path in (line, None) for line, path in named(regrouped))
    rows = lines.map(lambda line: {"line": line})
    inside = rows.map_batches(lambda batch: {"line": batch["line"], "path": [mr.task().path]})
    assert [row["path"] for row in inside.collect()] == lines.collect()
    after = rows.map_batches(lambda batch: batch).map(lambda row: row["line"])
    assert all(path == line for line, path in named(after))
    one = str(tmp_path / "000.txt")
    assert named(mr.read_text(one).map_partitions(list)) == [(one, one)]


def test_small_files_are_read_together_only_where_no_function_can_tell(inline, tmp_path):
    for number in range(100):
        (tmp_path / f"{number:03}.txt").write_text(f"{number:03}\n")
    lines = mr.read_text(tmp_path / "*.txt")
    expected = [(str(tmp_path / f"{number:03}.txt"), f"{number:03}") for number in range(100)]
    assert lines.map(lambda line: (mr.task().path, line)).collect() == expected
    for source in (lines, lines.filter(lambda line: line != "").cache()):
        assert source.count() == 100
        assert source.map_reduce(lambda path, line: [(path, line)]).collect() == expected
    with pytest.raises(mr.JobError, match=r"042\.txt, line 1"):
        lines.map(lambda line: 1 // (int(line) - 42)).sum()


def test_an_error_names_the_function_in_its_role(inline):
    def share(line):
        yield line, 1 / 0

    with pytest.raises(mr.JobError, match=r"In mapper\(share\)"):
        mr.from_items(LINES).map_reduce(share, total).collect()


def test_lines_keep_their_path_in_a_union_with_pairs(inline, tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("x\n")
    both = mr.read_text(path).union(mr.from_items([("k", "v")])).filter(bool)
    for _ in range(2):
        mapped = both.map_reduce(lambda key, value: [(key, value)])
        assert mapped.collect() == [(str(path), "x"), ("k", "v")]
        both.cache()


def test_a_sample_is_filled_from_as_many_batches_as_it_takes(inline):
    import IPython  # noqa: F401 - a watched job starts with batches of one record

    def mapper(number):
        mr.task()
        yield number, 1

    mr.from_items(range(1000), 1).map_reduce(mapper, total).count()
    assert mr.last_job().stages[0].samples["map output"] == [f"({n}, 1)" for n in range(5)]


@pytest.mark.parametrize(
    "source",
    [
        "def ask(line):\n    import nbmapreduce\n    return nbmapreduce.task().path",
        "from nbmapreduce import task\nways = [lambda: task().path]\nask = lambda _: ways[0]()",
        "class Place:\n    def get(self): return mr.task().path\nask = lambda _: Place().get()",
    ],
)
def test_the_path_is_right_however_a_function_reaches_it(inline, tmp_path, source):
    paths = [tmp_path / f"{number:02}.txt" for number in range(40)]
    for path in paths:
        path.write_text("x\n")
    names = {"mr": mr}
    exec(source, names)
    assert mr.read_text(paths).map(names["ask"]).collect() == list(map(str, paths))


def test_a_partitioner_may_call_hash_on_keys_that_hash_by_address(cluster):
    def spread(key):
        return hash(key)

    pairs = mr.from_items(range(16), 16).flat_map(
        lambda _: [((n, odd), 1) for n in range(5) for odd in (None, float("nan"))]
    )
    job = pairs.map_reduce(None, total, partitioner=lambda key, n: spread(key) % n, partitions=7)
    assert job.values().collect() == [16] * 10


@pytest.mark.parametrize("value", [1, 2**62, 0.1, True])
def test_a_summing_combiner_gives_the_same_whether_or_not_it_is_compiled(inline, value):
    def total(key, values):
        yield key, sum(values)

    job = mr.from_items(range(5000), 1).map(lambda n: (n % 7, value))
    job = job.map_reduce(reducer=total, combiner=total)
    expected = [(key, sum([value] * len(range(key, 5000, 7)))) for key in range(7)]
    assert job.collect() == expected
    with mr.options(compile=False):
        assert job.collect() == expected
