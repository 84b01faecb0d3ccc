"""Runs a suite: each peer and each measure in a process of its own, one at a time."""

import dataclasses
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from benchmarks.digests import agree
from benchmarks.suite import Figure, Workload

ROOT = Path(__file__).parents[1]


@dataclasses.dataclass(frozen=True)
class Selection:
    only: tuple[str, ...] = ()  # patterns for the names of workloads and measures
    peers: tuple[str, ...] = ()
    quick: bool = False

    def wants(self, name: str) -> bool:
        return not self.only or any(fnmatch.fnmatchcase(name, pattern) for pattern in self.only)

    def runs(self, workload: Workload, peer: str) -> bool:
        if not self.wants(workload.name) or (self.peers and peer not in self.peers):
            return False
        if self.quick and workload.targets:
            return any(peer in (target.peer, target.against[0]) for target in workload.targets)
        return True


@dataclasses.dataclass
class Results:
    seconds: dict[str, dict[str, float]]  # by workload, then peer
    figures: list[Figure]
    faults: list[str]  # crashes and wrong answers, as opposed to missed targets


def run_child(order: dict) -> tuple[list[dict], int]:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or `cold` would time Python's compiler
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.jsonl")
        results.touch()
        argument = json.dumps(order | {"results": str(results)})
        command = [sys.executable, "-m", "benchmarks.child", argument]
        # Standard output is kept for the tables.
        status = subprocess.run(command, env=environment, cwd=order["scratch"], stdout=2).returncode
        return [json.loads(line) for line in results.read_text().splitlines()], status


def compare_peers(suite: ModuleType, selection: Selection, order: dict, results: Results) -> None:
    digests = defaultdict(dict)
    for peer, peer_class in getattr(suite, "PEERS", {}).items():
        chosen = [
            workload
            for workload in suite.WORKLOADS
            if hasattr(peer_class, workload.method) and selection.runs(workload, peer)
        ]
        processes = [[each.name] for each in chosen if each.cold for _ in range(each.repeats)]
        processes.append([each.name for each in chosen if not each.cold])
        for names in filter(None, processes):
            rows, _ = run_child(order | {"peer": peer, "workloads": names})
            for row in rows:
                times = results.seconds.setdefault(row["workload"], {})
                times[peer] = min(row["seconds"], times.get(peer, row["seconds"]))
                digests[row["workload"]][peer] = row["digest"]
            done = {row["workload"] for row in rows}
            results.faults += [f"{name} failed on {peer}" for name in names if name not in done]
    for name, by_peer in digests.items():
        first = next(iter(by_peer.values()))
        if not all(agree(first, digest) for digest in by_peer.values()):
            results.faults.append(f"the answers to {name} differ: {by_peer}")
            del results.seconds[name]


def run_suite(suite: ModuleType, selection: Selection, data: Path, scale: float) -> Results:
    results = Results({}, [], [])
    with tempfile.TemporaryDirectory(prefix="nbmapreduce-bench-") as scratch:
        order = {"suite": suite.__name__, "data": str(data), "scratch": scratch, "scale": scale}
        compare_peers(suite, selection, order, results)
        if hasattr(suite, "summarize"):
            results.figures += suite.summarize(results.seconds)
        for measure in getattr(suite, "MEASURES", []):
            if selection.wants(measure.__name__):
                rows, status = run_child(order | {"measure": measure.__name__})
                results.figures += [Figure(**row) for row in rows]
                if status:
                    results.faults.append(f"{measure.__name__} failed with status {status}")
    return results
