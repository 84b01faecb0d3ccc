"""Every exercise against wrong answers, in this process. `test_running.py` runs the solutions."""

import functools
import random
import tomllib
from pathlib import Path

import pytest

import nbmapreduce as mr
from nbmapreduce.api.check import diagnosis
from nbmapreduce.api.check.check import check
from nbmapreduce.notebook.overlog import run_cell
from tests.course.lessons import LESSONS, code_cells, read, tagged

WRONG = tomllib.loads(Path(__file__).with_name("wrong_answers.toml").read_text("utf-8"))
SEED = 0
# A message has the words of its own kind of advice, and of no other.
ADVICE = {
    "order": "depends on their order",
    "splits": "how the input is divided",
    "varies": "two different answers",
    "ranges": "give each a range of keys",
    "lossy": "loses something that the reducer needs",
    "reducer": "The reducer takes each value for a single record",
    "meaning": "do not mean what the mapper's do",
    "own output": "again on its own output",
    "no combiner": "give the job a combiner",
    "weak combiner": "The combiner merges nothing",
    "replication": "Yield fewer pairs.",
    "pairing": "is copied for each of them",
    "rounds": "which one the job can do without",
    "load": "would wait for that one",
    "notebook": "brings its input to the notebook",
}
# Where the difference on a small input says it all.
DIFFERENCES = {
    "values": "Wrong values:",
    "missing": "Missing:",
    "extra": "Not expected:",
    "differs": "The answer is wrong.",
    "raises": "The job failed",
}
# What each exercise's starting code is told.
STARTS = {
    "01": ["differs", "any", "reducer"],
    "02": ["differs", "any", "values"],
    "03": ["values", "missing", "missing"],
    "04": ["lossy", "lossy", "lossy"],
    "05": ["differs", "order", "ranges"],
    "06": ["missing", "values", "values"],
    "07": ["missing", "lossy", "missing"],
    "08": ["varies", "differs", "values"],
    "09": ["differs", "missing", "differs"],
    "10": ["extra", "differs", "missing"],
    "11": ["differs", "differs", "extra"],
    "12": ["missing", "replication", "extra"],
}


def exercises_of(name, is_check):
    """Each exercise's cells: the one that checks, after the `%%overlog` cell that it checks."""
    cells = code_cells(read(name))
    return [
        [each.source for each in cells[at - cell.source.startswith("mr.check") : at + 1]]
        for at, cell in enumerate(cells)
        if is_check(cell)
    ]


@functools.cache
def exercise(number):
    """The lesson's imports, the starting code and the solution."""
    lesson, index = (int(part) - 1 for part in number.split("."))
    name = LESSONS[lesson]
    setups = [code_cells(read(each))[0].source for each in (name, f"solutions/{name}")]
    lines = "\n".join(setups).splitlines()
    imports = [line for line in lines if line.startswith(("import ", "from "))]
    imports = [line for line in imports if "matplotlib" not in line and "vega" not in line]
    start = exercises_of(name, lambda cell: tagged(cell, "exercise"))[index]
    solution = exercises_of(f"solutions/{name}", lambda cell: "mr.check" in cell.source)[index]
    return "\n".join(imports), start, solution


def run(number, cells):
    namespace = {"__name__": "__main__"}
    for source in [exercise(number)[0], *cells]:
        if source.startswith("%%overlog"):
            line, _, rules = source.removeprefix("%%overlog").partition("\n")
            run_cell(line, rules, namespace)
        else:
            exec(source, namespace)


def edited(cells, edits):
    for right, wrong in zip(edits[::2], edits[1::2], strict=True):
        assert right in cells[0]
        cells = [cells[0].replace(right, wrong), *cells[1:]]
    return cells


def assert_fits(failure, kind):
    message = " ".join(str(failure.value).split())
    given = {each for each, words in ADVICE.items() if words in message}
    if kind == "any":  # it is wrong as it stands, and may depend on the order too
        assert given <= {"order"}, message
    else:
        assert (ADVICE | DIFFERENCES)[kind] in message
        assert given == {kind} & ADVICE.keys(), message
    assert "stable_hash" not in message and "(sum, count)" not in message


@pytest.fixture(autouse=True)
def seeded(inline, monkeypatch):
    monkeypatch.setattr(mr, "check", functools.partial(check, seed=SEED))


def test_every_exercise_has_five_wrong_answers():
    assert list(WRONG) == [f"{n + 1}.{k}" for n in range(len(LESSONS)) for k in (1, 2, 3)]
    assert min(map(len, WRONG.values())) >= 5


@pytest.mark.parametrize("number", WRONG)
def test_the_starting_code_fails(number):
    lesson, index = map(int, number.split("."))
    with pytest.raises(mr.CheckFailed) as failure:
        run(number, exercise(number)[1])
    assert_fits(failure, STARTS[f"{lesson:02}"][index - 1])


@pytest.mark.parametrize(
    "number, kind, edits",
    [
        pytest.param(number, kind, edits, id=f"{number}-{index}")
        for number, answers in WRONG.items()
        for index, (kind, *edits) in enumerate(answers)
    ],
)
def test_a_wrong_answer_fails_with_fitting_advice(number, kind, edits, monkeypatch):
    if kind != "order":  # no other advice needs a small input, and finding one takes most runs
        monkeypatch.setattr(diagnosis, "SHRINKING_RUNS", 0)
    with pytest.raises(mr.CheckFailed) as failure:
        run(number, edited(exercise(number)[2], edits))
    assert_fits(failure, kind)


def as_records(answer):
    return list(answer.items() if isinstance(answer, dict) else answer)


@pytest.mark.parametrize("number", WRONG)
def test_a_memorised_answer_fails_and_so_does_one_made_in_the_notebook(number, monkeypatch):
    calls = []
    monkeypatch.setattr(mr, "check", lambda job, *given, **options: calls.append((*given, options)))
    monkeypatch.setattr(diagnosis, "SHRINKING_RUNS", 0)
    run(number, exercise(number)[2])
    ((records, expected, options),) = calls
    chance = random.Random(SEED)
    seen = [records(chance) for _ in range(50)]  # all the inputs of a check, and more
    answers = {repr(given): as_records(expected(given)) for given in seen}

    def memorised(dataset):
        return dataset.repartition(1).map_partitions(lambda part: answers.get(repr([*part]), []))

    def in_the_notebook(dataset):
        return mr.from_items(as_records(expected(dataset.collect())))

    assert memorised(mr.from_items(seen[0], 1)).collect() == as_records(expected(seen[0]))
    with pytest.raises(mr.CheckFailed) as failure:
        check(memorised, records, expected, **options, seed=SEED + 1)
    assert_fits(failure, "missing")
    if not number.startswith("10."):  # Overlog's rules do run in the notebook
        with pytest.raises(mr.CheckFailed) as failure:
            check(in_the_notebook, records, expected, **options)
        assert_fits(failure, "notebook")


@pytest.mark.parametrize(
    "number, right, also_right",
    [
        (
            "1.1",
            "lines.map_reduce(mapper, reducer)",
            "lines.flat_map(str.split).map(len).frequencies()",
        ),
        ("5.3", "mark * n // 101", "mark // 40"),
        (
            "6.2",
            "mr.from_items(PRICES).distinct()",
            "mr.from_items(mr.from_items(PRICES).distinct().collect())",
        ),
        ("12.2", 'word[:3]), ("right", word[3:]', 'word[::2]), ("right", word[1::2]'),
    ],
)
def test_another_right_answer_passes(number, right, also_right):
    run(number, edited(exercise(number)[2], [right, also_right]))
