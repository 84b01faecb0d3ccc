"""What the notebook adds to the reference word count, timed inside a real kernel."""

from benchmarks.suite import SLOTS, Figure
from benchmarks.suites._kernel import best_in_turns, ratio, running_kernel

WORD_COUNT_SECONDS = 36  # at scale 1
TINY_SECONDS = 4
SET_UP = """
import operator
import nbmapreduce as mr
%load_ext nbmapreduce
mr.start(workers={slots}, slots=1, store="store")
text = mr.read_text({text!r})

def word_count():
    pairs = text.flat_map(lambda line: line.split()).map(lambda word: (word, 1))
    return pairs.reduce_by_key(operator.add).collect()
"""
WATCHED = "out = word_count()"
UNWATCHED = "with mr.options(progress=False): out = word_count()"
MAGIC = """%%mapreduce text -o out
def mapper(line):
    for word in line.split():
        yield word, 1

def reducer(word, ones):
    yield word, sum(ones)
"""
TINY = "mr.from_items(range(1000)).map(lambda n: (n % 10, n)).reduce_by_key(operator.add).collect()"
TINY_JOBS = 25


def view(bench):
    with running_kernel(bench) as kernel:
        kernel.run(SET_UP.format(slots=SLOTS, text=str(bench.data / "text")))
        assert kernel.run(MAGIC, "dict(out.collect()) == dict(word_count())")  # this also warms up
        unwatched, watched, magic = best_in_turns(
            WORD_COUNT_SECONDS * bench.scale,
            lambda: kernel.timed(UNWATCHED),
            lambda: kernel.timed(WATCHED),
            lambda: kernel.timed(MAGIC, "out = out.collect()"),
        )
        loop = f"for _ in range({TINY_JOBS}): {TINY}"
        quiet, shown = best_in_turns(
            TINY_SECONDS * bench.scale,
            lambda: kernel.timed(f"with mr.options(progress=False):\n  {loop}"),
            lambda: kernel.timed(loop),
        )
    yield ratio("wordcount with the view, against without", watched, unwatched, at_most=1.03)
    yield ratio("wordcount as %%mapreduce, against the Dataset", magic, watched, at_most=1.2)
    yield Figure(
        "The view's cost for each tiny job in a loop",
        1000 * (shown - quiet) / TINY_JOBS,
        at_most=1,
        unit="ms",
        detail=f"{1000 * shown / TINY_JOBS:.2f} ms against {1000 * quiet / TINY_JOBS:.2f} ms",
    )


MEASURES = [view]
