import logging
import re
import traceback
import warnings

import pytest

import nbmapreduce as mr


def test_prints_logs_and_warnings_reach_the_caller(cluster, capsys):
    def noisy(x):
        print("printed", x)
        logging.getLogger("mine").warning("logged %s", x)
        warnings.warn(f"warned {x}", stacklevel=1)

    mr.from_items([7]).map(noisy).count()
    out, err = capsys.readouterr()
    assert out == "printed 7\n"
    assert err.count("logged 7") == 1 and "warned 7" in err


def test_a_flood_of_prints_is_counted_rather_than_shown(cluster, capsys):
    mr.from_items(range(20_000), 10).map(lambda x: print("line")).count()
    out, err = capsys.readouterr()
    withheld = int(re.search(r"([\d,]+) more", out + err)[1].replace(",", ""))
    assert out.count("line\n") == 1000 and withheld == 19_000


def test_debug_raises_in_the_users_own_frame(executor):
    def reducer(key, values):
        yield 1 / (sum(values) - 3)

    with pytest.raises(mr.JobError):
        mr.from_items([("a", 1), ("a", 2)]).map_reduce(None, reducer).collect()
    with pytest.raises(ZeroDivisionError) as raised:
        mr.last_job().debug()
    frame, _ = list(traceback.walk_tb(raised.tb))[-1]
    assert (frame.f_code.co_name, frame.f_locals["values"]) == ("reducer", [1, 2])


def test_counters_work_only_inside_a_task(executor):
    mr.from_items(range(4)).map(lambda x: mr.increment("half", x / 2)).count()
    assert mr.last_job().counters == {"half": 3.0}
    with pytest.raises(mr.UsageError, match="only inside"):
        mr.increment("outside")


def test_an_inline_jobs_traceback_ends_in_the_users_function(inline):
    def invert(number):
        return 1 / number

    with pytest.raises(mr.JobError) as failure:
        mr.from_items([1, 0]).map(invert).collect()
    frame = failure.traceback[-1]
    assert (frame.name, frame.locals["number"]) == ("invert", 0)
