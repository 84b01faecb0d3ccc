"""A real Jupyter kernel to time cells in, and a fair way to compare timings."""

import ast
import time
from contextlib import contextmanager

from benchmarks.suite import Figure


class Kernel:
    def __init__(self, client):
        self._client = client

    def run(self, cell, value="None"):
        """Run a cell, then give the value of an expression whose repr is a literal."""
        reply = self._client.execute_interactive(
            cell, user_expressions={"value": value}, output_hook=lambda message: None, timeout=600
        )["content"]
        assert reply["status"] == "ok", reply
        answer = reply["user_expressions"]["value"]
        assert answer["status"] == "ok", answer
        return ast.literal_eval(answer["data"]["text/plain"])

    def timed(self, *cells):
        """The time of some cells, with what follows a cell's code. `out` is theirs to bind."""
        self.run("import time; out = None; started = time.perf_counter()")
        return [self.run(cell, "time.perf_counter() - started") for cell in cells][-1]


@contextmanager
def running_kernel(bench, name="python3"):
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(kernel_name=name, cwd=str(bench.scratch))
    try:
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def best_in_turns(seconds, *variants, least_rounds=3):
    """The least that each function returns in about `seconds`, or in `least_rounds` if longer.

    The order rotates, so that none is favoured.
    """
    times, rounds = [[] for _ in variants], 0
    started = time.perf_counter()
    while rounds < least_rounds or (time.perf_counter() - started) * (1 + 1 / rounds) < seconds:
        for turn in range(len(variants)):
            index = (rounds + turn) % len(variants)
            times[index].append(variants[index]())
        rounds += 1
    return [min(each) for each in times]


def ratio(name, ours, theirs, at_most=None):
    return Figure(name, ours / theirs, at_most, detail=f"{ours:.3f} s against {theirs:.3f} s")
