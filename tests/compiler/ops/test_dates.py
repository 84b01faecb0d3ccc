"""Parsing dates and times, against Python, on good text and on text that is nearly good."""

import collections
import datetime
import time
from random import Random

import pytest

from nbmapreduce.compiler.ops import Op
from tests.compiler.harness import compare, define, run

FORMATS = [
    "%Y-%m-%d", "%Y%m%d", "%d/%b/%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S %z", "%m/%d/%y %H:%M",
    "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S.%f%z", "%Y年%m月%d日", "%H%M%S%d%m%Y",
]  # fmt: skip
LEFT_TO_PYTHON = ["%d %B %Y", "%Y-%m-%d %I%p", "%Y %y %m %d"]
STRPTIME = "datetime.datetime.strptime({}, {})"
GOOD = 800  # the well-formed rows of `texts`, once as Arrow and once as objects
ZONE = datetime.timezone(datetime.timedelta(hours=-5))


@pytest.fixture
def answered(monkeypatch):
    """By operation, the rows that an op answered itself.

    The count for the tier does not show this, since Python may do any one operation of a step.
    """
    rows, run_op = collections.Counter(), Op.run

    def counting(op, arguments):
        if outcome := run_op(op, arguments):
            result, doubtful = outcome
            rows[op.operation] += result.size - (0 if doubtful is None else doubtful.sum())
        return outcome

    monkeypatch.setattr(Op, "run", counting)
    return rows


def texts(form):
    random, start = Random(form), datetime.datetime(1960, 1, 1, tzinfo=ZONE)
    moments = (start + datetime.timedelta(days=random.uniform(0, 40_000)) for _ in range(200))
    good = [moment.strftime(form) for moment in moments]
    nearly = []
    for text in good * 2:
        place = random.randrange(len(text))
        nearly.append(text[:place] + random.choice([*"012369 a", "", "00"]) + text[place + 1 :])
    return ["", *good, *nearly, *good]


@pytest.mark.parametrize("form", [*FORMATS, *LEFT_TO_PYTHON])
def test_strptime(form, answered):
    function = define(f"lambda s: datetime.datetime.strptime(s, {form!r})")
    assert compare([("map", function)], texts(form), tiers=["kernels"])["kernels"] > GOOD
    assert answered[STRPTIME] >= GOOD if form in FORMATS else not answered[STRPTIME]


@pytest.mark.parametrize("kind", ["date", "datetime"])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S+02:00"]
)
def test_fromisoformat(kind, form, answered):
    compare([("map", getattr(datetime, kind).fromisoformat)], texts(form), tiers=["kernels"])
    parsed = answered[f"datetime.{kind}.fromisoformat({{}})"]
    assert not parsed if kind == "date" and "%H" in form else parsed >= GOOD  # a date has no hour


@pytest.mark.parametrize("form", FORMATS)
def test_what_follows_parsing(form, answered):
    source = f"""def f(s):
        t = datetime.datetime.strptime(s, {form!r})
        return t.hour, t.date(), t.strftime("%Y %z"), t.isocalendar()[1], t.date() < DAY, t - t"""
    function = define(source, DAY=datetime.date(2000, 1, 1))
    compare([("map", function)], texts(form), tiers=["kernels"])
    for operation in STRPTIME, "field({}, {})", "{}.date()", "{} < {}":
        assert answered[operation] >= GOOD, operation


@pytest.mark.parametrize("shown", ["strftime('%a %d %b')", "strftime('%H:%M')", "isocalendar()"])
def test_times_that_repeat_are_shown_by_an_op(shown, answered):
    function = define(f"lambda s: datetime.datetime.fromisoformat(s).{shown}")
    lines = [f"2024-02-{27 + n % 3} 23:5{n % 2}:{n % 60:02}" for n in range(100)]
    compare([("map", function)], lines, tiers=["kernels"])
    assert answered["{}.isocalendar()" if "iso" in shown else "{}.strftime({})"] == 200


def test_an_unpadded_first_row_is_no_example_for_the_others():
    function = define("lambda s: datetime.datetime.strptime(s, '%d/%b/%Y %z')")
    lines = ["5/Mar/2020 +0100", *["05/Mar/2020 0100"] * 5, "06/Mar/2020 +0100"]
    assert compare([("map", function)], lines, tiers=["kernels"])["kernels"] == 4


def test_parsed_dates_stay_in_arrow():
    found = run("kernels", [("map", datetime.date.fromisoformat)], ["2024-02-29"] * 3)
    assert str(found.batches[0].native().type) == "date32[day]"


@pytest.mark.parametrize("local", ["UTC0", "EST5EDT,M3.2.0,M11.1.0"])
@pytest.mark.parametrize("zone", ["", ", ZONE", ", tz=datetime.timezone.utc"])
@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The local zone cannot be changed")
def test_fromtimestamp(local, zone, monkeypatch, answered):
    function = define(f"lambda n: datetime.datetime.fromtimestamp(n{zone})", ZONE=ZONE)
    autumn = range(1_698_500_000, 1_700_000_000, 1700)
    fractions = [n + (0.0000005, 0.9999996, 0.25)[n % 3] for n in autumn]
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", local)
            time.tzset()
            for numbers in [*autumn, 0, -1, 10**15], [*fractions, float("nan")]:
                answered.clear()
                assert compare([("map", function)], numbers, tiers=["kernels"])["kernels"]
                assert answered.total() > 0.8 * len(numbers)
    finally:
        time.tzset()


def test_python_sees_each_repeated_time_with_its_zone():
    source = "lambda s: datetime.datetime.fromisoformat(s).timestamp()"
    lines = [f"2024-01-0{1 + n % 9}T10:00:00+02:00" for n in range(2100)]
    assert compare([("map", define(source))], lines, tiers=["kernels"])["kernels"] == 4200
