"""A function is given the very node that it was compiled from, or none."""

import ast
import importlib
import linecache
import subprocess
import sys
import textwrap
from types import CodeType

import pytest

import nbmapreduce as mr
from nbmapreduce.introspect.source import definition

NUMBERS = range(20_000)


def run_cell(source, name):
    """One statement at a time, as IPython does. Gives the cell's names."""
    source = textwrap.dedent(source)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    names = {"__name__": "__main__", "mr": mr, "NUMBERS": NUMBERS}
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), name, "exec"), names)
    return names


def test_a_private_name_is_not_taken_as_written():
    cell = run_cell(
        """
        class Prices:
            inside = lambda x: x * __rate
        outside = lambda x: x * __rate
        """,
        "<a private name>",
    )
    assert definition(cell["Prices"].inside.__code__) is None
    assert ast.unparse(definition(cell["outside"].__code__)) == "lambda x: x * __rate"


@pytest.mark.parametrize(
    "line",
    [
        "f = lambda x: x + 1; g = lambda x: x + 2",
        "f = lambda x: x + 1; g = [lambda x: x + 2, lambda x: x + 3]",
        "f = lambda: 1, lambda: 1.0, lambda: True, lambda: None",
        "f = lambda a: lambda b: lambda c: a + b + c",
        "f = lambda x, g=lambda y: y + 1: g(x) + (lambda z: z + 2)(x)",
        "f = lambda xs: [(lambda: x + 1)() for x in xs]; g = lambda xs: (yield xs)",
        "f = 'é“”', lambda x: x + 1, 'é“”', lambda x: x + 2",
        "f = lambda x: x + 1, lambda x: (\n    x + 2\n), lambda x: x + 3",
        "if f := lambda x: x + 1: g = lambda x: x + 2; h = lambda x: x + 3",
    ],
)
def test_every_lambda_is_given_its_own_node(line):
    def nested(code):
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield constant
                yield from nested(constant)

    name = f"<{line}>"
    linecache.cache[name] = len(line), None, line.splitlines(keepends=True), name
    codes = [code for code in nested(compile(line, name, "exec")) if code.co_name == "<lambda>"]
    nodes = [node for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Lambda)]
    found = [definition(code) for code in codes]
    assert sorted(map(ast.unparse, found)) == sorted(map(ast.unparse, nodes))
    for code, node in zip(codes, found, strict=True):
        if not code.co_freevars and not node.args.defaults:
            alone = compile(ast.Expression(node), name, "eval").co_consts[0]
            assert (alone.co_code, alone.co_linetable) == (code.co_code, code.co_linetable)


def test_an_edited_file_does_not_speak_for_the_loaded_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "edited_rates.py"
    path.write_text("f = lambda x: x + 1; g = lambda x: x + 2\n")
    module = importlib.import_module("edited_rates")
    try:
        path.write_text("f = lambda x: x + 1; g = lambda x: x + 30\n")
        assert definition(module.g.__code__) is None
        assert ast.unparse(definition(module.f.__code__)) == "lambda x: x + 1"
        path.write_text("f = lambda x: x + 1; g = lambda x: x + 400\n")
        assert ast.unparse(definition(importlib.reload(module).g.__code__)) == "lambda x: x + 400"
    finally:
        del sys.modules["edited_rates"]


def test_two_threads_can_each_run_the_first_action():
    script = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import nbmapreduce as mr

        importing, arrived = threading.Event(), threading.Event()

        def pause_the_front_end(event, arguments):
            if event == "exec" and arguments[0].co_filename.endswith("terminal.py"):
                importing.set()
                arrived.wait(60)

        def note_arrival(frame, event, argument):
            # The second thread is about to wait for the import, or has taken half a module.
            waits = frame.f_locals.get("name") == "nbmapreduce.views.terminal"
            if waits and (frame.f_code.co_name == "import_module" or event == "return"):
                arrived.set()

        def count(second):
            if second:
                importing.wait(60)
                sys.setprofile(note_arrival)
            return mr.from_items(range(10)).filter(lambda x: x > 2).count()

        sys.addaudithook(pause_the_front_end)
        with mr.inline(), ThreadPoolExecutor(2) as pool:
            print(list(pool.map(count, [False, True])), importing.is_set())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "[7, 7] True\n", done.stderr
