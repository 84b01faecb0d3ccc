import pytest

from nbmapreduce.cluster.master import lineage
from tests.cluster.simulation.world import World, simulate


@pytest.mark.parametrize("first", range(0, 500, 125))
def test_jobs_end_right_and_leave_nothing_whatever_fails(first):
    totals = simulate(range(first, first + 125))
    assert totals["succeeded"] > 100
    assert totals["gave up"] <= 2
    assert all(
        totals[name.removeprefix("fault_")] for name in dir(World) if name.startswith("fault_")
    )


def test_a_seed_gives_the_same_schedule_every_time():
    assert simulate(range(10)) == simulate(range(10))


def test_the_simulation_notices_a_master_that_mixes_two_runs_of_a_task(monkeypatch):
    monkeypatch.setattr(lineage, "_invalidate_consumers", lambda *_: {})
    with pytest.raises(AssertionError, match="were mixed"):
        simulate(range(200))
