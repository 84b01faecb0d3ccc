"""Each page's examples run from top to bottom in a real kernel, as a reader would try them."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import examples_in, pages
from tests.kernel import Kernel

PAGES = pages()
SAMPLE_FILES = {
    "books/moby.txt": "the whale and the ship\nthe sea\n",
    "books/pets.txt": "the cat and the dog\n",
    "exports/2026/sales.csv": "zip,qty\n02134,3\n10001,1\n",
    "ratings.csv": "film,user,rating\nUp,ann,5\nJaws,ann,3\nUp,bo,4\nAlien,bo,\nUp,cy,5\n",
    "readings/day.tsv": "oslo\t3\tmon\noslo\t11\ttue\nrome\t20\tmon\n",
    "map.py": f"#!{sys.executable}\nfor w in open(0).read().split(): print(w, 1, sep='\\t')\n",
    "reduce.py": "#!/bin/sh\ncut -f1 | uniq -c\n",
}
NEW_PAGE = """
%reset -f
%load_ext nbmapreduce
import os
import nbmapreduce as mr
os.chdir({folder!r})
os.environ["NBMAPREDUCE_STORE"] = {store!r}
del os
"""
END_OF_PAGE = """
from nbmapreduce.api.current import peek
while executor := peek():
    executor.stop()
"""
DOCTEST = """
import doctest as _doctest
_test = _doctest.DocTestParser().get_doctest({source!r}, {{}}, "example", None, 0)
_test.globs, _report = globals(), []
_doctest.DocTestRunner(verbose=False).run(_test, out=_report.append, clear_globs=False)
assert not _report, "".join(_report)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as running:
        yield running


@pytest.fixture
def error_of(kernel, tmp_path):
    """Runs an example, in a folder of sample files, and gives its error or None."""
    for name, text in SAMPLE_FILES.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(0o755)
    kernel.run(NEW_PAGE.format(folder=str(tmp_path), store=str(tmp_path / "store")))

    def run(example):
        if example.given:
            kernel.run(example.given)
        if example.kind == "shell":
            return shell_error(example.source, tmp_path)
        if example.kind == "doctest":
            return kernel.run(DOCTEST.format(source=example.source), check=False).error
        return kernel.run(example.source, check=False).error

    yield run
    kernel.run(END_OF_PAGE)


def shell_error(script, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    return f"Exit status {shell.returncode}\n{shell.stderr}" if shell.returncode else None


@pytest.mark.parametrize("page", PAGES)
def test_the_pages_examples_work(page, error_of):
    for example in PAGES[page]:
        if example.runs:
            error = error_of(example)
            assert error is None, f"{page}:{example.line}\n{error}"
        elif example.kind == "cell":
            ast.parse(example.source, f"{page}:{example.line}")


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```python\n>>> 1 + 1\n3\n```", "Expected:"),
        ("<!-- given: n = 0 -->\n```python\n1 / n\n```", "ZeroDivisionError"),
        ("- In a list:\n\n  ```\n  %mr no-such-command\n  ```", "Error"),
        ("```sh\nfalse\ntrue\n```", "Exit status 1"),
    ],
)
def test_a_broken_example_is_caught(block, complaint, error_of):
    (example,) = examples_in(block)
    assert example.runs and complaint in error_of(example)
