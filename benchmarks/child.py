"""The process in which one peer or one measure runs. It appends JSON lines to a results file."""

import dataclasses
import importlib
import json
import sys
import time
import traceback
from pathlib import Path

from benchmarks.digests import agree
from benchmarks.suite import Bench, afresh

LONG_RUN = 20.0  # seconds; beside this much work, warming up is noise, so one run is enough


def time_workloads(suite, bench, peer_name, names):
    started = time.perf_counter()
    peer = suite.PEERS[peer_name](bench)
    for workload in (workload for workload in suite.WORKLOADS if workload.name in names):
        times, digests = [], []
        try:
            for _ in range(1 if workload.cold else workload.repeats):
                if not workload.cold:
                    afresh()
                    started = time.perf_counter()
                result = getattr(peer, workload.method)(*workload.arguments)
                times.append(time.perf_counter() - started)
                digests.append(result() if callable(result) else result)
                if times[-1] > LONG_RUN:
                    break
            if not all(agree(digests[0], digest) for digest in digests):
                raise AssertionError(f"the repeats disagree: {digests}")
        except Exception:
            # One broken workload should not cost the rest of a long run.
            traceback.print_exc()
            continue
        yield {"workload": workload.name, "seconds": min(times), "digest": digests[0]}
    if hasattr(peer, "close"):
        peer.close()


def take_measure(suite, bench, name):
    measure = next(measure for measure in suite.MEASURES if measure.__name__ == name)
    return map(dataclasses.asdict, measure(bench))


def main(order):
    bench = Bench(Path(order["data"]), Path(order["scratch"]), order["scale"])
    suite = importlib.import_module(order["suite"])
    if "measure" in order:
        rows = take_measure(suite, bench, order["measure"])
    else:
        rows = time_workloads(suite, bench, order["peer"], order["workloads"])
    with open(order["results"], "a") as results:
        for row in rows:
            print(json.dumps(row), file=results, flush=True)
            if "seconds" in row:
                line = f"{row['workload']} on {order['peer']}: {row['seconds']:.4g} s"
            else:
                line = f"{row['name']}: {row['value']:.4g} {row['unit']} {row['detail']}"
            print(f"  {line}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
