"""Each step sees classes and local modules as they were when it was declared."""

import pytest

import nbmapreduce as mr

SCALED = """
    import operator, nbmapreduce as mr
    K = 2
    class P:
        def __init__(self, x): self.x = x
        def f(self): return self.x * K
        def __radd__(self, total): return total + self.f()
        def __lt__(self, other): return self.f() < other.f()
"""


def test_chained_steps_keep_their_own_values(executor, cell):
    main = cell(SCALED)
    cell("""
        numbers = mr.from_items([1, 2])
        for K in 2, 3, 2, 5:
            numbers = numbers.map(lambda x: P(x).f())
        K = 7
        pairs = numbers.map(lambda x: (0, x)).reduce_by_key(lambda a, b: a + b + P(1).f())
        K = 0
        total = pairs.map(lambda pair: pair[1] + P(1).f())
    """)
    assert main.total.collect() == [60 + 120 + 7]


def test_steps_that_agree_stay_in_one_stage(executor, cell):
    main = cell(SCALED)
    cell("numbers = mr.from_items([1]).map(P).map(lambda p: p.f()).map(lambda x: P(x).f())")
    assert main.numbers.collect() == [4]
    assert len(mr.last_job().stages) == 1


@pytest.mark.parametrize(
    "source",
    [
        "mr.from_items([P(1), P(2)])",
        "mr.from_items([1, 2]).map(P)",
        "mr.from_items([1, 2]).map(P).cache()",
    ],
)
def test_a_step_that_does_not_name_its_records_class(executor, cell, source):
    main = cell(SCALED)
    cell(f"""
        points = {source}
        points.count()
        early = points.map(lambda p: p.f())
        K = -10
        late, ordered = points.map(lambda p: p.f()), points.sort()
        K = 100
    """)
    assert (main.late.collect(), main.early.collect()) == ([-10, -20], [2, 4])
    assert main.early.union(main.late).collect() == [2, 4, -10, -20]
    assert [p.x for p in main.ordered.collect()] == [2, 1]
    assert main.points.sum() == 300


def test_loaded_records_answer_as_they_do_in_a_cell(executor, cell):
    main = cell(SCALED)
    cell("mr.from_items([P(1)]).save('scaled')\nK = 5")
    loaded = mr.load("scaled")
    assert loaded.map(lambda p: p.f()).collect() == [loaded.first().f()] == [5] and main.K == 5


def test_each_step_has_a_module_as_it_was_declared(executor, cell, write):
    write(
        "beside.py",
        """
        K = 1
        class Box:
            def __init__(self, x): self.x = x
            def size(self): return self.x * K
        def scale(x): return x * K
        """,
    )
    main = cell("""
        import beside, nbmapreduce as mr
        numbers = mr.from_items([1, 2])
        for beside.K in 2, 3:
            numbers = numbers.map(beside.scale)
        boxes = numbers.map(beside.Box)
        beside.K = 5
        sizes = boxes.map(lambda box: box.size())
        beside.K = 0
    """)
    assert main.sizes.collect() == [30, 60] and main.beside.K == 0


def test_a_method_that_is_replaced_later_changes_no_earlier_step(executor, cell):
    main = cell("""
        import nbmapreduce as mr
        class Q:
            def f(self): return 1
        first = mr.from_items([Q()]).map(lambda q: (q, q.f()))
        Q.f = lambda self: 2
        both = first.map(lambda pair: (pair[1], pair[0].f()))
        Q.f = lambda self: 3
    """)
    assert main.both.collect() == [(1, 2)] and main.Q().f() == 3
