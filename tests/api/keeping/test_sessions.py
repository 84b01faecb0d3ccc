"""A notebook's life, drawn at random: edits, failures, interrupts and killed kernels.

After each event the checkpoint must give a fresh run's answer, which the model here works out in
plain Python, and must call the function only for the files that the model says it has not done.
"""

import os
import random
import signal
import time

import pytest

import nbmapreduce as mr
from tests.kernel import Kernel

HELPER = """{comment}
def shift(n):
    return n + {shift}
"""
CELL = """{comment}
import functools, importlib, os, time
import nbmapreduce as mr
import helper
importlib.reload(helper)
FACTOR = {factor}
WORDS = {{"a", "b", "c", "d", "e"}}

@functools.cache
def offset():
    with open("side.txt") as file:
        return int(file.read())

def scaled(n):
    return n * FACTOR {sign} len(WORDS)

def work(line):
    mr.increment("lines")
    return helper.shift(scaled(int(line))) + offset() + ask(line)

def ask(line):
    from urllib.request import urlopen
    return int(urlopen("http://127.0.0.1:{port}/" + line).read())

kept = mr.read_text("in").map(work, {options}).checkpoint("work")
"""
EDITS = ["code", "constant", "helper", "side file", "input", "new input", "removed input"]
HARMLESS = ["comment", "other cell", "same bytes", "options", "restart"]
FAULTS = ["failure", "interrupt", "kill"]


class Notebook:
    def __init__(self, folder, service, seed):
        self.folder, self.service, self.random = folder, service, random.Random(seed)
        self.values = {"sign": "+", "factor": 2, "shift": 0, "side": 0}
        self.comment, self.options = "", ""
        self.numbers = iter(range(1, 1000))
        self.files = {}  # each has its own numbers, so a request shows which is being done
        self.done = set()  # the files that the checkpoint must not do again
        (folder / "in").mkdir()
        for _ in range(3):
            self.edit("new input")
        self.kernel = None
        self.restart()

    def restart(self):
        if self.kernel:
            self.kernel.close()
        changes = {"NBMAPREDUCE_STORE": str(self.folder / "store"), "PYTHONDONTWRITEBYTECODE": "1"}
        self.kernel = Kernel(self.folder, os.environ | changes)
        self.kernel.run(f"import nbmapreduce as mr\nexecutor = mr.{self.executor}")

    executor = "inline()"

    def edit(self, event):
        name = self.random.choice(sorted(self.files)) if self.files else ""
        if event in ("input", "new input"):
            name = name if event == "input" else f"{self.random.random():.6f}.txt"
            self.files[name] = (next(self.numbers), next(self.numbers))
        elif event == "removed input" and len(self.files) > 2:
            del self.files[name]
            (self.folder / "in" / name).unlink()
        elif event == "code":
            self.values["sign"] = "+-"[self.values["sign"] == "+"]
        elif key := {"constant": "factor", "helper": "shift", "side file": "side"}.get(event):
            self.values[key] += 1
        elif event == "comment":
            self.comment += "# a thought\n\n"
        elif event == "other cell":
            self.kernel.run("import json, random\nunrelated = [random.random()] * 3")
        elif event == "options":
            self.options = self.random.choice(["", "concurrency=4", "retries=0, concurrency=2"])
        elif event == "restart":
            self.restart()
        if event in EDITS[:4]:
            self.done.clear()
        for name, numbers in self.files.items():
            self.write(f"in/{name}", "".join(f"{n}\n" for n in numbers), event)
        self.write("side.txt", str(self.values["side"]), event)
        self.write("helper.py", HELPER.format(comment=self.comment, **self.values), event)

    def write(self, name, text, event):
        path = self.folder / name
        if event == "same bytes" or not path.exists() or path.read_text() != text:
            path.write_text(text)

    def declare(self):
        port = self.service.server_port
        self.kernel.run(
            CELL.format(comment=self.comment, port=port, options=self.options, **self.values)
        )

    def check(self):
        self.declare()
        factor, shift, side = (self.values[name] for name in ("factor", "shift", "side"))
        constant = int(self.values["sign"] + "5") + shift + side
        numbers = [n for name in sorted(self.files) for n in self.files[name]]
        expected = [n * factor + constant + 2 * n for n in numbers]
        found = self.kernel.value("kept.collect(), mr.last_job().counters")
        assert found == (expected, {"lines": len(numbers)})
        missing = set(self.files.values()) - self.done
        assert self.service.take() == sorted(n for each in missing for n in each)
        self.done = set(self.files.values())

    def fault(self, event):
        """It strikes at the last file, once the others are in the store."""
        self.edit("constant")
        self.declare()
        *earlier, last = (self.files[name] for name in sorted(self.files))
        before = self.stored()

        def strike(n):
            if n == last[-1]:
                deadline = time.monotonic() + 30
                while len(self.stored() - before) < len(earlier) and time.monotonic() < deadline:
                    time.sleep(0.01)
                if event != "failure":
                    os.kill(self.kernel.pid, signal.SIGKILL if event == "kill" else signal.SIGINT)
                    self.service.until(lambda: self.service.hold is not strike)

        self.service.hold = strike
        self.service.status = lambda n, tries: 500 if n == last[-1] else 200
        cell = self.kernel.start("kept.count()")
        if event == "kill":
            self.kernel.manager.provisioner.process.wait()
            self.restart()
        else:
            error = self.kernel.wait(cell).error
            assert ("HTTP Error 500" if event == "failure" else "KeyboardInterrupt") in error
        with self.service.changed:
            self.service.hold, self.service.status = lambda n: None, lambda n, tries: 200
            self.service.changed.notify_all()
        self.service.take()
        self.done = set(earlier)

    def stored(self):
        with mr.inline(store=self.folder / "store"):
            ledger = mr.store().attrs("checkpoint:work")["ledger"]
            return {(key, each["code"]) for key, each in ledger["partitions"].items()}


@pytest.mark.parametrize("seed, executor", [(1, "inline()"), (2, "start(workers=2, slots=1)")])
def test_the_answer_is_a_fresh_runs_and_nothing_is_done_twice(
    tmp_path, service, monkeypatch, seed, executor
):
    monkeypatch.setattr(Notebook, "executor", executor)
    notebook = Notebook(tmp_path, service, seed + int(os.environ.get("SEED", 0)))
    events = EDITS + HARMLESS + FAULTS + notebook.random.choices(EDITS + HARMLESS[:-1], k=6)
    notebook.random.shuffle(events)
    try:
        notebook.check()
        for event in events:
            print(event)  # pytest shows the story when it ends badly
            (notebook.fault if event in FAULTS else notebook.edit)(event)
            notebook.check()
    finally:
        notebook.kernel.close()


MAGIC = """%%mapreduce words.txt --checkpoint words -o counts
def mapper(line):
    for word in line.split():
        yield word, 1

def reducer(word, ones):
    yield word, sum(ones)
"""


def test_the_magics_make_and_list_a_checkpoint(tmp_path):
    (tmp_path / "words.txt").write_text("a b a\n")
    with Kernel(tmp_path) as kernel:
        kernel.run("%load_ext nbmapreduce\nimport nbmapreduce as mr\nexecutor = mr.inline()")
        kernel.run(MAGIC)
        shown = kernel.run(MAGIC)
        assert "of checkpoint" in str(shown.displays) + shown.stdout + shown.stderr
        assert kernel.value("sorted(counts.collect())") == [("a", 2), ("b", 1)]
        listed = kernel.run("%mr ls")
        assert "checkpoint:words" in listed.stdout + str(listed.displays)
        edited = MAGIC.replace("word, 1", "word, 5")
        kernel.run(edited.replace("-o counts", "-o counts --on-change keep"))
        assert kernel.value("counts.to_dict()") == {"a": 2, "b": 1}
        kernel.run(edited)
        assert kernel.value("counts.to_dict()") == {"a": 10, "b": 5}
