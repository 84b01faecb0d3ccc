"""Python as people write it: loops, counters, classes and small arrays, each job timed once."""

from statistics import geometric_mean

from benchmarks.suite import OURS, Figure, Workload, faster
from benchmarks.suites.imperative.peers import Ours, Plain, Spark, Uncompiled
from benchmarks.suites.imperative.sets import SETS

PEERS = {OURS: Ours, "uncompiled": Uncompiled, "spark": Spark, "plain": Plain}
RIVALS = ("plain", "spark")
COMPILED_AT_MOST = 1.2  # times the uncompiled time

WORKLOADS = [
    Workload(
        f"{name}.{job.__name__}",
        faster(module.WORST_TARGET, *RIVALS),
        faster(1 / COMPILED_AT_MOST, "uncompiled"),
        repeats=1,
        method="run",
        arguments=(job,),
    )
    for name, module in SETS.items()
    for job in module.JOBS
]


def speedups(jobs, rivals):
    """Each job's speed-up over the fastest of the rivals that ran it."""
    return {
        job: min(times[peer] for peer in rivals if peer in times) / times[OURS]
        for job, times in jobs.items()
        if OURS in times and times.keys() & rivals
    }


def summarize(seconds):
    for name, module in SETS.items():
        jobs = {job: times for job, times in seconds.items() if job.startswith(f"{name}.")}
        if gains := speedups(jobs, RIVALS):
            rivals = [peer for peer in RIVALS if any(peer in times for times in jobs.values())]
            detail = f"{len(gains)} of {len(module.JOBS)} jobs, against {' or '.join(rivals)}"
            mean, worst = geometric_mean(gains.values()), min(gains, key=gains.get)
            yield Figure(
                f"{name}: geometric mean", mean, at_least=module.MEAN_TARGET, detail=detail
            )
            yield Figure(f"{name}: worst", gains[worst], at_least=module.WORST_TARGET, detail=worst)
        if gains := speedups(jobs, ["uncompiled"]):
            worst = min(gains, key=gains.get)
            title = f"{name}: compiled time over uncompiled, at worst"
            yield Figure(title, 1 / gains[worst], at_most=COMPILED_AT_MOST, detail=worst)
