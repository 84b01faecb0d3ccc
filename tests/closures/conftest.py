import importlib
import linecache
import pickle
import subprocess
import sys
import textwrap
import types
import uuid

import pytest

from nbmapreduce import closures
from nbmapreduce.records import pickling

WORKER = """
import contextlib, pickle, sys, traceback
from nbmapreduce import closures
from nbmapreduce.records import pickling

def run(job, in_notebook, captured, setup, blobs, args):
    try:
        with closures.task_scope(job, in_notebook) as scope:
            closures.install(setup, blobs.__getitem__)
            fetch = blobs.__getitem__
            recorders = [closures.CallRecorder(scope, c, fetch, False) for c in captured]
            functions = [recorder.to_call() for recorder in recorders]
            result = functions[0](*pickling.loads(args))
            for function in functions[1:]:
                result = function(result)
            data = pickling.dumps(result)
            return data, closures.check_state(scope, recorders, contextlib.nullcontext), None
    except Exception:
        return None, [], traceback.format_exc()

if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        pickle.dump(run(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
"""


class TaskError(Exception):
    pass


class Runner:
    """Runs a closure as a task does: in another process, or in this one."""

    Error = TaskError

    def __init__(self, process=None):
        self.process, self.warnings = process, []

    def __call__(self, function, *args, job=None, then=()):
        if not isinstance(function, closures.Closure):
            function = closures.capture(function, "the mapper")
        captured, tokens = [function, *then], set()
        data = pickling.dumps(args, tokens)
        setup = [*closures.definitions(tokens), *(b for c in captured for b in c.setup)]
        blobs = {b.id: b.data for b in [*setup, *(b for c in captured for b in c.blobs)]}
        ids = [blob.id for blob in setup]
        request = (job or uuid.uuid4().hex, self.process is None, captured, ids, blobs, data)
        if self.process:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            result, self.warnings, error = pickle.load(self.process.stdout)
        else:
            worker = {"__name__": "worker"}
            exec(WORKER, worker)
            result, self.warnings, error = worker["run"](*request)
        if error:
            raise TaskError(error)
        return pickling.loads(result)


@pytest.fixture(scope="session")
def remote(tmp_path_factory):
    folder, pipe = tmp_path_factory.mktemp("elsewhere"), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", WORKER], cwd=folder, stdin=pipe, stdout=pipe) as p:
        yield Runner(p)
        p.kill()


@pytest.fixture(params=["remote", "same process"])
def run(request):
    return request.getfixturevalue("remote") if request.param == "remote" else Runner()


@pytest.fixture
def cell(monkeypatch):
    """Runs source as a notebook does, in a new __main__, and returns that module."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run_cell(source):
        source, name = textwrap.dedent(source), f"<cell {uuid.uuid4().hex}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        exec(compile(source, name, "exec"), vars(main))
        return main

    return run_cell


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into a folder that only this process has on its path."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_module(name, source=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    yield write_module
    for name in [name for name in sys.modules if name.startswith("beside")]:
        del sys.modules[name]
