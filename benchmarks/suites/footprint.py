"""What clusters and kernels hold and use, as the administrator of a shared server sees it.

Memory is PSS, which counts a shared page once over all processes. It is measured on Linux only.
"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from operator import add
from pathlib import Path
from unittest.mock import patch

import psutil

import nbmapreduce as mr
from benchmarks.engines import start_nbmapreduce
from benchmarks.suite import Figure
from benchmarks.suites._kernel import running_kernel
from nbmapreduce.cluster.transport.settings import RESTING_PACE

WORKERS, SLOTS_EACH = 4, 8
KERNELS = 20
IDLE_SECONDS, WATCHED_SECONDS = 5, 3
LESSON = Path(__file__).parents[2] / "notebooks" / "01-word-count.ipynb"


def descendants():
    return psutil.Process().children(recursive=True)


def megabytes():
    total = 0
    for process in descendants():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def processor_seconds(processes):
    """`cpu_times` counts in steps that are too coarse."""
    return 1e-9 * sum(
        int(file.read_text().split()[0])
        for process in processes
        for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    )


def share_of_a_core():
    processes = [psutil.Process(), *descendants()]
    before = processor_seconds(processes)
    time.sleep(WATCHED_SECONDS)
    return (processor_seconds(processes) - before) / WATCHED_SECONDS


def tiny_job():
    pairs = mr.from_items(range(1000)).map(lambda n: (n % 10, n))
    assert len(pairs.reduce_by_key(add).collect()) == 10


def held(name, at_most=None):
    return Figure(name, megabytes(), at_most, unit="MB", detail=f"{len(descendants())} processes")


def one_cluster(bench):
    slots, folder = WORKERS * SLOTS_EACH, bench.scratch

    def meet_the_others(_):
        (folder / f"{os.getpid()}.here").touch()
        while len(list(folder.glob("*.here"))) < slots:
            time.sleep(0.1)
        return os.getpid()

    with start_nbmapreduce(bench, workers=WORKERS, slots=SLOTS_EACH):
        with mr.options(progress=False, backups=False, timeout=60):
            tiny_job()
            yield held(f"{WORKERS} workers of {SLOTS_EACH} slots, after a tiny job", 250)
            used = set(mr.from_items(range(slots), slots).map(meet_the_others).collect())
        yield Figure("Slots that a large job gets", len(used), at_least=slots, unit="slots")
        yield held("The same cluster, with every slot in use")


def idle_cluster(bench):
    """A resting cluster's heartbeats and checks are minutes apart, so they are timed before it
    rests, when it does the same `RESTING_PACE` times as often."""
    with (
        patch.dict(os.environ, NBMAPREDUCE_IDLE_SECONDS=str(IDLE_SECONDS)),
        start_nbmapreduce(bench, workers=WORKERS, slots=SLOTS_EACH),
        mr.options(progress=False),
    ):
        tiny_job()
        mr.from_items(range(1000)).save("numbers")  # a master also looks after its store
        time.sleep(1)
        awake = 100 * share_of_a_core()
        time.sleep(IDLE_SECONDS)
        resting = 100 * share_of_a_core()
        detail = f"{resting:.3f}% at rest, and 1/{RESTING_PACE} of {awake:.2f}% for heartbeats"
        share = resting + awake / RESTING_PACE
        yield Figure("An idle cluster's share of one core", share, 0.2, unit="%", detail=detail)
        yield held("An idle cluster")
        started = time.perf_counter()
        tiny_job()
        yield Figure("A tiny job on an idle cluster", time.perf_counter() - started, unit="s")


def word_count_cells():
    """Lesson 1, up to its count of the words in Python's own library."""
    cells = json.loads(LESSON.read_text(encoding="utf-8"))["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    last = next(n for n, source in enumerate(sources) if "-o library_counts" in source)
    return sources[: last + 1]


def classroom(bench):
    def start(stack):
        return stack.enter_context(running_kernel(bench, "nbmapreduce"))

    def study(kernel):
        for cell in word_count_cells():
            kernel.run(cell)
        return kernel.run("", "library_counts.count()")

    with running_kernel(bench):
        plain = megabytes()
    stacks = [ExitStack() for _ in range(KERNELS)]
    with ThreadPoolExecutor(KERNELS) as students, ExitStack() as running:
        running.callback(lambda: list(students.map(ExitStack.close, stacks)))
        kernels = [start(stacks[0])]
        detail = f"{megabytes():.0f} MB against {plain:.0f} MB"
        name = "The MapReduce kernel before its first job, against a plain one"
        yield Figure(name, megabytes() / plain, at_most=1.2, detail=detail)
        kernels += students.map(start, stacks[1:])
        yield held(f"{KERNELS} kernels before their first job")
        counts, peak = [students.submit(study, kernel) for kernel in kernels], 0
        while wait(counts, timeout=0.5).not_done:
            peak = max(peak, megabytes())
        assert len({count.result() for count in counts}) == 1
        name = f"{KERNELS} kernels and their clusters, running lesson 1 at once: peak"
        detail = f"{len(descendants())} processes"
        yield Figure(name, max(peak, megabytes()), at_most=4000, unit="MB", detail=detail)


MEASURES = [one_cluster, idle_cluster, classroom] if psutil.LINUX else []
