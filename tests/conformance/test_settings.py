"""A task's answer depends on its input and its capture, and on the settings of its own job."""

import calendar
import csv
import dataclasses
import datetime
import decimal
import functools
import importlib
import json
import locale
import math
import mimetypes
import os
import random
import string
import sys
import time
import uuid
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbmapreduce as mr
from nbmapreduce.settings import environment
from tests.conformance.test_jobs import flaky_share
from tests.kernel import Kernel

N = 6000


def numbers():
    return mr.from_items(range(N), partitions=4)


def answers(function):
    return set(numbers().map(function).collect())


@pytest.fixture(autouse=True)
def own_generators():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def test_a_variable_that_is_set_or_deleted_is_seen(executor, monkeypatch):
    mode = numbers().map(lambda _: (os.environ.get("MODE"), "HOME" in os.environ)).distinct()
    assert mode.collect() == [(None, True)]
    monkeypatch.setenv("MODE", "prod")
    monkeypatch.delenv("HOME")
    assert mode.collect() == [("prod", False)]
    monkeypatch.undo()
    assert mode.collect() == [(None, True)]


def test_a_worker_keeps_its_own_variables_and_folders():
    own = {"PATH": "/opt/bin", "HOST": "b", "SCRATCH": "/big"}
    path = "/usr/bin", os.pathsep.join(["/tools", "/usr/bin"])
    assert environment.changed(own, {"PATH": path, "HOST": ("a", "a:80")}) == {
        "PATH": os.pathsep.join(["/tools", "/opt/bin"]),
        "HOST": "a:80",
        "SCRATCH": "/big",
    }


def test_a_variable_is_in_no_file_of_the_cluster(tmp_path, monkeypatch):
    def files_with_it(_):
        files = [path for path in folder.rglob("*") if path.is_file()]
        wanted = os.environ["KEY"].encode()
        return [path.name for path in files], [p.name for p in files if wanted in p.read_bytes()]

    with mr.start(1, store=tmp_path / "store") as cluster:
        folder = Path(cluster.connection_file).parent
        monkeypatch.setenv("KEY", os.urandom(8).hex())
        first_stage = mr.from_items([1]).repartition(1)  # by its end the job is in the checkpoint
        [(names, leaks)] = first_stage.map(files_with_it).collect()
    assert any(name.endswith("-wal") for name in names)
    assert leaks == []


def test_the_decimal_context_is_seen(executor):
    cents = numbers().map(lambda _: str(decimal.Decimal("9.125").quantize(decimal.Decimal("0.01"))))
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert set(cents.collect()) == {"9.13"}
    assert set(cents.collect()) == {"9.12"}


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows has no tzset")
def test_the_time_zone_is_seen(executor, monkeypatch):
    before = time.localtime(0).tm_gmtoff
    try:
        monkeypatch.setenv("TZ", "NPT-5:45")
        time.tzset()
        assert answers(lambda _: time.localtime(0).tm_gmtoff) == {20700}
    finally:
        monkeypatch.undo()
        time.tzset()
    assert answers(lambda _: time.localtime(0).tm_gmtoff) == {before}


def current_settings(_=None):
    return (
        sys.getrecursionlimit(),
        sys.get_int_max_str_digits(),
        csv.field_size_limit(),
        calendar.firstweekday(),
        locale.setlocale(locale.LC_COLLATE),
        np.geterr()["divide"],
        np.get_printoptions()["precision"],
        decimal.getcontext().prec,
        os.environ.get("LEFT"),
        string.digits,
        getattr(string, "marker", None),
    )


def change_settings(_=None):
    sys.setrecursionlimit(4321)
    sys.set_int_max_str_digits(9000)
    csv.field_size_limit(77777)
    calendar.setfirstweekday(6)
    locale.setlocale(locale.LC_COLLATE, locale.setlocale(locale.LC_CTYPE))
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    decimal.getcontext().prec = 3
    os.environ["LEFT"] = "behind"
    string.digits = "01"


def test_settings_go_to_tasks_and_none_comes_back(executor):
    few = mr.from_items(range(8), partitions=8)

    def meddle(record):
        change_settings()
        string.marker = record

    before = current_settings()
    few.map(meddle).collect()
    assert current_settings() == before
    assert set(few.map(current_settings).collect()) == {before}

    from nbmapreduce.settings import table

    saved = table.read(table.SETTINGS)
    try:
        change_settings()
        assert set(few.map(current_settings).collect()) == {current_settings()}
    finally:
        table.write(saved, {})
        string.digits = "0123456789"
        del os.environ["LEFT"]


def test_jobs_that_run_at_once_keep_their_settings_apart(processes, monkeypatch):
    def sets_and_reads(name):
        os.environ["OWNER"] = name
        time.sleep(0.01)
        return os.environ["OWNER"], os.environ["JOB"]

    jobs = {}
    for name in "ab":
        monkeypatch.setenv("JOB", name)
        jobs[name] = mr.from_items([name] * 16, partitions=16).map(sets_and_reads).submit()
    for name, job in jobs.items():
        assert set(job.result().collect()) == {(name, name)}


def test_a_cell_keeps_what_it_sets_beside_a_background_task(inline, monkeypatch, tmp_path):
    def waits(_):
        os.environ["BY_TASK"] = "1"
        (tmp_path / "started").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    job = mr.from_items([1]).map(waits).submit()
    while not (tmp_path / "started").exists():
        time.sleep(0.01)
    monkeypatch.setenv("BY_CELL", "1")
    (tmp_path / "go").touch()
    job.result()
    assert "BY_CELL" in os.environ and "BY_TASK" not in os.environ


@pytest.mark.parametrize("compile", [True, False])
def test_values_of_installed_modules_are_seen(executor, monkeypatch, compile):
    def imports(word):
        from string import punctuation

        return word.strip(punctuation)

    words = mr.from_items(["“word”"] * N)
    monkeypatch.setattr(string, "punctuation", string.punctuation + "“”")
    monkeypatch.setattr(math, "pi", 3.0)
    declared = words.map(lambda word: (word.strip(string.punctuation), math.pi * len(word)))
    with mr.options(compile=compile):
        assert set(words.map(imports).collect()) == {"word"}
        monkeypatch.undo()
        assert set(declared.collect()) == {("word", 18.0)}
        assert set(words.map(lambda word: word.strip(string.punctuation)).collect()) == {"“word”"}


def test_steps_that_disagree_on_a_modules_value_are_refused(inline, monkeypatch):
    first = numbers().map(lambda _: string.digits)
    monkeypatch.setattr(string, "digits", "01")
    with pytest.raises(mr.JobError, match=r"string\.digits was changed between"):
        first.map(lambda digits: digits + string.digits).collect()


def ways_to_draw():
    from random import choice
    from random import random as uniform

    from numpy.random import rand

    def imports(_):
        import random

        return random.random()

    class Task:
        def __call__(self, _):
            return random.random()

    table = {"draw": random.random, "padding": "x" * 5000}
    return {
        "in a table": lambda _: table["draw"](),
        "module": lambda _: random.random(),
        "imported name": lambda _: uniform() + choice([1, 2]),
        "import inside": imports,
        "numpy": lambda _: np.random.rand(),
        "numpy name": lambda _: rand(),
        "new generator": lambda x: np.random.default_rng().random() if x % 50 == 0 else x,
        "partial": functools.partial(random.uniform, -1),
        "task class": Task,
    }


def test_a_seeded_notebook_repeats(executor):
    def run(function, seed):
        random.seed(seed)
        np.random.seed(seed)
        return numbers().map(function).collect()

    for name, function in ways_to_draw().items():
        first = run(function, 42)
        assert len(set(first)) == N, name
        assert run(function, 42) == first != run(function, 43), name


def test_every_executor_draws_the_same(executor):
    random.seed(1)
    drawn = numbers().map(lambda _: random.random())
    records = drawn.collect()
    with mr.inline():
        assert drawn.collect() == records


def test_a_random_split_has_no_record_in_both_halves(executor):
    tagged = numbers().map(lambda x: (x, random.random() < 0.8))
    train = tagged.filter(lambda pair: pair[1]).keys().collect()
    test = tagged.filter(lambda pair: not pair[1]).keys().collect()
    assert sorted(train + test) == list(range(N))
    assert 1000 < len(test) < 1400


def test_steps_do_not_disturb_each_other(executor):
    def twice(x):
        yield x, random.random()
        yield x, random.random()

    def in_partitions(records):
        return ((*record, random.random()) for record in records)

    first = numbers().flat_map(twice)
    second = first.map(lambda record: (*record, random.random()))
    third = second.map_partitions(in_partitions)
    records = third.collect()
    assert len({number for record in records for number in record[1:]}) == 6 * N
    assert first.collect() == [record[:2] for record in records]
    assert third.take(5) == records[:5]
    assert numbers().union(third).collect()[N:] == records
    kept = first.cache()
    assert kept.count() == 2 * N
    with mr.options(compile=False):
        assert third.collect() == records


def test_a_retry_draws_the_same(executor):
    drawn = numbers().map(lambda x: random.random())
    records = drawn.collect()
    assert drawn._map_stream("share", flaky_share).collect() == records
    assert any(attempt.attempt for attempt in mr.last_job().attempts)


def test_the_sides_of_a_union_draw_differently(inline):
    assert len(set(numbers().union(numbers()).map(lambda _: random.random()).collect())) == 2 * N


def test_a_librarys_draws_belong_to_its_step(inline):
    import pandas as pd

    base = mr.from_items(range(20), partitions=2).map(lambda x: str(x))
    one, other = (base.map(lambda _: pd.Series(range(999)).sample().item()) for _ in range(2))
    assert one.collect() == one.map(lambda x: int(str(x))).collect() != other.collect()


def test_a_function_that_seeds_gets_pythons_numbers(executor):
    def seeded(x):
        random.seed(x)
        np.random.seed(x)
        return random.random(), np.random.rand(), np.random.mtrand._rand.rand()  # as SciPy draws

    expected = list(map(seeded, range(400)))
    drawn = mr.from_items(range(400), partitions=8).map(seeded)
    state = random.getstate(), np.random.get_state()[1].tolist()
    assert drawn.collect() == expected
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state


def test_steps_that_never_draw_leave_the_notebooks_numbers_alone(executor):
    random.seed(5)
    np.random.seed(5)
    numbers().map(lambda x: (str(x)[0], np.sqrt(x))).reduce_by_key(max).collect()
    assert random.random() == random.Random(5).random()
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_sample_follows_the_notebooks_seed(inline):
    def run():
        random.seed(3)
        return numbers().sample(0.5).collect(), numbers().sample(0.5).collect()

    first = run()
    assert first == run() and first[0] != first[1]


def test_a_cache_is_completed_under_the_settings_that_it_began_with(executor, monkeypatch):
    def seen(_):
        return os.environ.get("LATER"), decimal.getcontext().prec

    cached = numbers().map(seen).repartition(3).map(lambda first: (first, seen(0))).cache()
    with mr.inline():  # so that the next executor finds none of it
        cached.first()
    monkeypatch.setenv("LATER", "set")
    with decimal.localcontext(prec=5):
        assert set(cached.collect()) == {((None, 28), (None, 28))}
        assert set(cached.repartition(2).map(seen).collect()) == {("set", 5)}


WORDS = [f"word{number}" for number in range(N)]


class Bloom:
    def __init__(self):
        self.bits = bytearray(1_000_003)

    def add(self, word):
        self.bits[hash(word) % len(self.bits)] = 1

    def __contains__(self, word):
        return self.bits[hash(word) % len(self.bits)]


def test_the_notebooks_hashes_hold_in_tasks(executor):
    words, bloom = mr.from_items(WORDS), Bloom()
    bits = {hash(word) for word in WORDS}
    for word in WORDS:
        bloom.add(word)
    assert words.map(hash).filter(lambda h: h in bits).count() == N
    assert words.filter(lambda word: word in bloom).count() == N


def test_every_kind_of_value_has_the_notebooks_hash(executor):
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str
        size: int

    texts = ["", "word", "café", "Ωmega", "🙂", "\ud800", "long" * 99, b"bytes", np.str_("a")]
    moments = [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), datetime.time(4)]
    values = [*texts, *moments, None, -1, 2.5, Key("a", 1), Path("/a"), uuid.SafeUUID.safe]
    values += [(), tuple(values), frozenset(values), frozenset([-1, -2]), (1, ("a", None))]
    assert mr.from_items(values).map(lambda v: hash(v)).collect() == list(map(hash, values))


def test_a_class_that_hashes_as_its_text_is_found_among_text(executor):
    class Word:
        def __init__(self, text):
            self.text = text

        def __hash__(self):
            return hash(self.text)

        def __eq__(self, other):
            return self.text == other

    found = mr.from_items(["a", "b"]).map(lambda w: (Word(w) in {"a", "c"}, hash(Word(w))))
    assert found.collect() == [(True, hash("a")), (False, hash("b"))]


def test_a_local_modules_hash_is_the_notebooks(executor, tmp_path, monkeypatch):
    (tmp_path / "hashing_words.py").write_text("def slot(word):\n    return hash(word) % 9973\n")
    monkeypatch.syspath_prepend(tmp_path)
    slot = importlib.import_module("hashing_words").slot
    try:
        assert mr.from_items(WORDS[:9]).map(slot).collect() == list(map(slot, WORDS[:9]))
    finally:
        del sys.modules["hashing_words"]


def test_libraries_options_travel_and_a_tasks_do_not_stay(executor):
    def seen(_):
        import mimetypes

        import pandas as pd

        found = pd.Series([1 / 3]).to_string(index=False), mimetypes.guess_type("a.zzz")[0]
        found += ("semicolons" in csv.list_dialects(),)
        pd.set_option("display.precision", 1)
        mimetypes.add_type("task/own", ".zzz")
        csv.register_dialect("semicolons")
        return found

    def run():
        return set(mr.from_items([0]).map(seen).collect())

    assert run() == {("0.333333", None, False)}
    mimetypes.add_type("a/b", ".zzz")
    csv.register_dialect("semicolons", delimiter=";")
    try:
        with pd.option_context("display.float_format", lambda x: f"{x:.0%}"):
            assert run() == {("33%", "a/b", True)}
    finally:
        mimetypes.init()
        csv.unregister_dialect("semicolons")
    assert run() == {("0.333333", None, False)}


def test_seeding_again_repeats_draws_that_a_function_does_not_name(executor):
    class Walker:
        def step(self):
            return random.random()

    series = pd.Series(range(1000))

    def run(seed):
        random.seed(seed)
        np.random.seed(seed)
        walkers = mr.from_items([Walker() for _ in range(6)], 2)
        steps = walkers.map(lambda walker: walker.step()).collect()
        return steps, walkers.map(lambda _: series.sample(1).item()).collect()

    first, again, other = run(1), run(1), run(2)
    assert first == again and first[0] != other[0] and first[1] != other[1]


def test_declaring_steps_leaves_the_notebooks_numbers_alone():
    def drawn(steps):
        random.seed(5)
        np.random.seed(5)
        found = []
        for _ in range(3):
            for _ in range(steps):
                numbers().map(lambda _: random.random() + np.random.rand())
            found += random.randbytes(1500), np.random.bytes(1500)
        return found

    assert drawn(2) == drawn(0)


def test_hash_of_numbers_is_never_refused(executor):
    bits = {hash((x, 1.5)) for x in range(N)}
    assert numbers().filter(lambda x: hash((x, 1.5)) in bits).count() == N


def test_hash_that_only_tasks_call_works(cluster):
    words = mr.from_items(WORDS)
    bits = set(words.map(lambda word: hash(word) % 1_000_003).collect())
    assert words.filter(lambda word: hash(word) % 1_000_003 in bits).count() == N


@pytest.mark.parametrize("own_kernel", [False, True])
def test_env_and_hash_in_a_kernel(tmp_path, own_kernel):
    spec = json.loads((Path(__file__).parents[2] / "kernels/nbmapreduce/kernel.json").read_text())
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    with Kernel(tmp_path, variables | (spec["env"] if own_kernel else {})) as kernel:
        kernel.run("%env EARLY=1")
        kernel.run("import os, nbmapreduce as mr; mr.start(1); words = list(map(str, range(6000)))")
        kernel.run("%env MODE=prod\ndel os.environ['EARLY']")
        seen = "mr.from_items([1]).map(lambda _: (os.getenv('MODE'), os.getenv('EARLY'))).first()"
        assert kernel.value(seen) == ("prod", None)
        kernel.run("bits = {hash(w) % 1000003 for w in words}")
        count = "mr.from_items(words).filter(lambda w: hash(w) % 1000003 in bits).count()"
        assert kernel.value(count) == 6000


def test_the_filters_that_raise_a_warning_are_taken(executor):
    class Mild(UserWarning):
        pass

    def is_raised(category):
        try:
            warnings.warn("careful", category, stacklevel=1)
        except Warning:
            return True
        return False

    raised = numbers().map(lambda _: tuple(map(is_raised, [UserWarning, Mild, FutureWarning])))
    with warnings.catch_warnings(action="ignore"):
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert raised.distinct().collect() == [(True, True, False)]
            warnings.filterwarnings("ignore", "care", Mild)
            assert raised.distinct().collect() == [(True, False, False)]
        assert raised.limit(1).collect() == [(False, False, False)]


@pytest.mark.parametrize("compile", [True, False])
def test_a_replaced_library_function_is_called_or_refused(executor, monkeypatch, compile):
    monkeypatch.setattr(math, "sqrt", lambda n: -1.0)
    with mr.options(compile=compile):
        try:
            assert answers(lambda n: math.sqrt(n)) == {-1.0}
        except mr.MapReduceError as error:
            assert "math.sqrt was replaced in the notebook" in str(error)
