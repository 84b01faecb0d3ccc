"""Generated inputs, small failing cases, and limits on what a job costs."""

from collections import Counter

import pytest

import nbmapreduce as mr


def numbers(chance):
    return [chance.randrange(1000) for _ in range(40)]


def digits(records):
    return Counter(n % 3 for n in records)


def add(key, ones):
    yield key, sum(ones)


def counted(data, **controls):
    return data.map_reduce(lambda n: [(n % 3, 1)], add, **controls)


def message(job, records=numbers, expected=digits, **options):
    with pytest.raises(mr.CheckFailed) as failure:
        mr.check(job, records, expected, **{"seed": 0, **options})
    return str(failure.value)


def test_each_run_has_other_records_unless_a_seed_repeats_them(inline):
    def inputs(**options):
        seen = []
        mr.check(lambda data: data, lambda c: seen.append(numbers(c)) or seen[-1], list, **options)
        return list(map(tuple, seen))

    both = inputs() + inputs()
    assert len(set(both)) == len(both) > 20
    assert inputs(seed=1) == inputs(seed=1)


def test_a_failure_is_shown_on_a_small_input_with_only_its_prints(executor, capsys):
    def job(data):
        return counted(data.filter(lambda n: print("saw", n) or n != 7))

    text = message(job, lambda chance: [*range(100, 130), 7, *range(200, 230)])
    assert "of 1 record:\n  7\nExpected 1 record and got 0.\nMissing:\n  (1, 1)" in text
    assert capsys.readouterr().out == "saw 7\n"


def test_a_small_input_is_still_a_case_of_the_exercise(inline):
    def at_least_three(records):
        return [sorted(records)[2]]

    assert "of 3 records" in message(lambda data: data.limit(0), expected=at_least_three)


def test_the_expected_function_may_change_its_list(inline):
    def popping(records):
        return [records.pop() for _ in range(len(records))]

    assert mr.check(lambda data: data, [1, 2, 3], popping)


@pytest.mark.parametrize("step", [lambda n: print(n) or n + 1, lambda n: {}[n]])
def test_a_quiet_check_shows_no_record(inline, capsys, step):
    with pytest.raises(mr.CheckFailed) as failure:
        mr.check(lambda data: data.map(step), lambda chance: [4711], list, quiet=True)
    assert str(failure.value) in ("The answer is wrong.", "The job failed.")
    assert failure.value.__cause__ is None and capsys.readouterr() == ("", "")


def test_a_pass_says_what_the_job_cost(executor):
    passed = mr.check(lambda data: counted(data, combiner=add), numbers, digits, max_shuffled=0.15)
    assert repr(passed).endswith("It takes 1 round, and shuffles 6 records for an input of 40.")
    assert "Correct" in passed._repr_mimebundle_()["text/html"]


def test_too_much_shuffling_fails(inline):
    assert "shuffles 40 records for an input of 40" in message(counted, max_shuffled=0.99)


@pytest.mark.parametrize("limit", [{"max_shuffled": 0.99}, {"max_load": 0.9}])
def test_a_broadcast_counts_as_communication(inline, limit):
    def all_pairs(data):
        return counted(data.union(data.product(data).flat_map(lambda pair: [])), combiner=add)

    assert "copies that whole side" in message(all_pairs, **limit)


@pytest.mark.parametrize("partitions", [None, 2], ids=["broadcast", "shuffled"])
def test_pairing_the_input_with_itself_counts_each_copy(inline, partitions):
    def all_pairs(data):
        keyed = data.key_by(lambda n: 0)
        return keyed.join(keyed, partitions=partitions).filter(lambda pair: False)

    text = message(all_pairs, expected=lambda records: [], max_shuffled=5)
    assert "shuffles or copies 1,600 records for an input of 40" in text
    assert "copied for each of them" in " ".join(text.split())


def test_a_fixed_table_and_a_single_partner_make_no_copies_that_count(inline):
    def job(data):
        totals = data.key_by(lambda n: 0).reduce_by_key(max)
        return data.product(mr.from_items([1, 2, 3])).union(data.product(totals)).filter(callable)

    assert mr.check(job, numbers, lambda records: [], max_shuffled=0.5)


def test_a_sorts_bounds_are_no_broadcast(inline):
    passed = mr.check(lambda data: data.sort(), numbers, sorted, max_shuffled=1)
    assert repr(passed).endswith("shuffles 40 records for an input of 40.")


def test_rounds_are_shuffles_in_a_row(inline):
    def side_by_side(data):
        return counted(data.filter(lambda n: n % 3)).union(
            counted(data.filter(lambda n: n % 3 < 1))
        )

    assert mr.check(side_by_side, numbers, digits, max_rounds=1)
    assert "takes 2 rounds" in message(lambda data: counted(data.sort()), max_rounds=1)
    assert "takes 2 rounds" in message(lambda data: counted(data).cache().sort(), max_rounds=1)


def test_one_task_that_gets_everything_fails(inline):
    assert "gets 40 records" in message(lambda data: counted(data, partitions=1), max_load=0.9)


@pytest.mark.parametrize(
    "job",
    [
        lambda data: mr.from_items(digits(data.collect()).items()),
        lambda data: data.limit(0).union(mr.from_items(digits(data).items())),
    ],
)
def test_work_in_the_notebook_fails_where_costs_are_limited(inline, job):
    assert mr.check(job, [1, 2, 4], digits)
    assert "to the notebook" in message(job, max_rounds=5)


@pytest.mark.parametrize(
    "expected, options", [([1], {}), (digits, {"max_rounds": -1}), (digits, {"max_load": "1"})]
)
def test_a_wrong_call_is_refused(inline, expected, options):
    with pytest.raises(mr.UsageError):
        mr.check(counted, numbers, expected, **options)
